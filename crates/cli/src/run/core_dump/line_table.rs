//! Reads a cubin's `.debug_line`. Under `-lineinfo` there is no `.debug_info`, and inlining is recorded by an
//! extended opcode that `addr2line` skips.

use addr2line::gimli::{
    self, AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader,
};

type Slice<'data> = EndianSlice<'data, LittleEndian>;

/// Its first operand is the call site of the rows that follow: a row number in the sequence, or 0 for none.
const DW_LNE_NVIDIA_INLINED_CALL: DwLne = DwLne(0x90);
const ADDRESS_BYTES: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

struct Row {
    registers: LineRow,
    call_site_number: u64,
}

fn get_source_line(header: &LineProgramHeader<Slice>, row: &LineRow) -> Option<SourceLine> {
    let decode_string = |value: AttributeValue<Slice>| match value {
        AttributeValue::String(string) => Some(string.to_string_lossy().into_owned()),
        _ => None,
    };
    let entry = row.file(header)?;
    let name = decode_string(entry.path_name())?;
    let file = match entry.directory(header).and_then(decode_string) {
        Some(directory) if !name.starts_with('/') => format!("{}/{name}", directory.trim_end_matches('/')),
        _ => name,
    };
    Some(SourceLine { file, line: row.line()?.get().try_into().ok()? })
}

/// Returns the line of the last of `rows`, followed by its call sites.
fn list_inlined_lines(header: &LineProgramHeader<Slice>, mut rows: &[Row]) -> Vec<SourceLine> {
    let mut lines = Vec::new();
    while let Some((row, earlier_rows)) = rows.split_last() {
        lines.extend(get_source_line(header, &row.registers));
        rows = earlier_rows.get(..row.call_site_number as usize).unwrap_or_default();
    }
    lines
}

fn search_program(
    mut program: IncompleteLineProgram<Slice>,
    address: u64,
) -> gimli::Result<Option<Vec<SourceLine>>> {
    let mut instructions = program.header().instructions();
    let mut registers = LineRow::new(program.header());
    let mut call_site_number = 0;
    let mut sequence = Vec::<Row>::new();

    while let Some(instruction) = instructions.next_instruction(program.header())? {
        if let LineInstruction::UnknownExtended(DW_LNE_NVIDIA_INLINED_CALL, mut operands) = instruction {
            call_site_number = operands.read_uleb128()?;
        }
        if !registers.execute(instruction, &mut program)? {
            continue;
        }

        if sequence
            .last()
            .is_some_and(|row| (row.registers.address()..registers.address()).contains(&address))
        {
            return Ok(Some(list_inlined_lines(program.header(), &sequence)));
        }
        sequence.push(Row { registers, call_site_number });
        if registers.end_sequence() {
            sequence.clear();
            call_site_number = 0;
        }
        registers.reset(program.header());
    }
    Ok(None)
}

/// Returns the line of `address` in the section `data`, followed by the call sites that it is inlined into.
pub fn find_lines(data: &[u8], address: u64) -> gimli::Result<Vec<SourceLine>> {
    let section = DebugLine::new(data, LittleEndian);
    let mut offset = 0;
    while offset < data.len() {
        let program = section.program(DebugLineOffset(offset), ADDRESS_BYTES, None, None)?;
        offset +=
            usize::from(program.header().format().initial_length_size()) + program.header().unit_length();
        if let Some(lines) = search_program(program, address)? {
            return Ok(lines);
        }
    }
    Ok(Vec::new())
}
