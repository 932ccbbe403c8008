//! Compiles `kernels.cu` with nvcc, and relocates the cubin as the driver does.

use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex};

use super::dump_builder::write_field;

const INSTRUCTION_BYTES: usize = 16;

pub fn get_repository_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(name)
}

pub fn get_source_path(name: &str) -> PathBuf {
    get_repository_path("crates/cli/src/run/core_dump/tests").join(name)
}

/// Returns the number of the line of `kernels.cu` that ends in `comment`.
pub fn find_line(comment: &str) -> Option<u32> {
    let index = include_str!("kernels.cu").lines().position(|line| line.ends_with(&format!("// {comment}")));
    Some(index.unwrap() as u32 + 1)
}

pub struct RelocatedCubin(pub Vec<u8>);

impl RelocatedCubin {
    pub fn compile(flags: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("kernels.cubin");
        let mut nvcc = Command::new(get_repository_path("target/tools/cuda/nvidia/cu13/bin/nvcc"));
        nvcc.arg("-cubin").args(flags).arg(get_source_path("kernels.cu")).arg("-o").arg(&path);
        assert!(nvcc.status().unwrap().success(), "{nvcc:?}");
        Self::relocate(&std::fs::read(path).unwrap())
    }

    fn relocate(original: &[u8]) -> Self {
        let file = ElfFile64::<LittleEndian>::parse(original).unwrap();
        let mut data = original.to_vec();
        let get_load_address = |index: SectionIndex| {
            let is_code = file.section_by_index(index).unwrap().name().unwrap().starts_with(".text.");
            if is_code { 0x7f00_0000_0000 + ((index.0 as u64) << 20) } else { 0 }
        };
        let get_symbol_address = |index| {
            let symbol = file.symbol_by_index(index).unwrap();
            symbol.address() + symbol.section_index().map_or(0, get_load_address)
        };
        let get_file_offset = |name| file.section_by_name(name)?.file_range().map(|range| range.0 as usize);

        let headers_offset = file.elf_header().e_shoff(LittleEndian) as usize;
        for section in file.sections() {
            let offset = headers_offset + section.index().0 * 64 + 16;
            write_field(&mut data, offset, &get_load_address(section.index()).to_le_bytes());
        }
        for symbol in file.symbols() {
            let offset = get_file_offset(".symtab").unwrap() + symbol.index().0 * 24 + 8;
            write_field(&mut data, offset, &get_symbol_address(symbol.index()).to_le_bytes());
        }
        for (offset, relocation) in
            file.section_by_name(".debug_line").iter().flat_map(ObjectSection::relocations)
        {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { panic!("{relocation:?}") };
            let offset = get_file_offset(".debug_line").unwrap() + offset as usize;
            let implicit_addend = u64::from_le_bytes(*original[offset..].first_chunk().unwrap());
            let address = get_symbol_address(symbol) + implicit_addend + relocation.addend() as u64;
            write_field(&mut data, offset, &address.to_le_bytes());
        }
        Self(data)
    }

    pub fn get_address(&self, function: &str) -> u64 {
        ElfFile64::<LittleEndian>::parse(&*self.0).unwrap().symbol_by_name(function).unwrap().address()
    }

    /// Returns the address of the first instruction in `kernel` whose low 12 bits are one of `opcodes`.
    pub fn find_instruction(&self, kernel: &str, opcodes: &[u16]) -> u64 {
        let file = ElfFile64::<LittleEndian>::parse(&*self.0).unwrap();
        let section = file.section_by_name(&format!(".text.{kernel}")).unwrap();
        let mut instructions = section.data().unwrap().chunks(INSTRUCTION_BYTES);
        let index = instructions
            .position(|bytes| opcodes.contains(&(u16::from_le_bytes([bytes[0], bytes[1]]) & 0xfff)));
        section.address() + (index.unwrap() * INSTRUCTION_BYTES) as u64
    }
}
