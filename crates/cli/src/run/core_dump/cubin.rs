//! Looks up addresses in a relocated cubin.

use anyhow::Result;
use object::elf::STT_FUNC;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::line_table::{self, SourceLine};

/// The bit of `st_other` that marks a `__global__` function.
const STO_CUDA_ENTRY: u8 = 0x10;
/// `BPT`, in the low 12 bits of an instruction of Volta or later.
const TRAP_OPCODE: u16 = 0x95c;

pub struct Cubin<'data>(ElfFile64<'data, LittleEndian>);

impl<'data> Cubin<'data> {
    pub fn parse(data: &'data [u8]) -> Result<Self> {
        Ok(Self(ElfFile64::parse(data)?))
    }

    /// There can be two, as a kernel's symbol spans the functions that only it calls.
    fn find_functions(&self, address: u64) -> impl Iterator<Item = ElfSymbol64<'data, '_, LittleEndian>> {
        self.0.symbols().filter(move |symbol| {
            // A function that lazy loading has not loaded has no address.
            symbol.elf_symbol().st_type() == STT_FUNC
                && symbol.address() != 0
                && address.checked_sub(symbol.address()).is_some_and(|offset| offset < symbol.size())
        })
    }

    /// Returns the mangled name of the kernel that contains `address`.
    pub fn find_kernel(&self, address: u64) -> Option<String> {
        let kernel = self
            .find_functions(address)
            .find(|symbol| symbol.elf_symbol().st_other.0 & STO_CUDA_ENTRY != 0)?;
        Some(String::from_utf8_lossy(kernel.name_bytes().ok()?).into_owned())
    }

    pub fn is_trap_instruction(&self, address: u64) -> bool {
        self.find_functions(address).any(|function| {
            let section = function.section_index().and_then(|index| self.0.section_by_index(index).ok());
            let bytes = section.and_then(|section| section.data_range(address, 2).ok().flatten());
            matches!(bytes, Some(&[low, high]) if u16::from_le_bytes([low, high]) & 0xfff == TRAP_OPCODE)
        })
    }

    /// Returns the line of `address`, followed by the call sites that it is inlined into.
    pub fn find_lines(&self, address: u64) -> Result<Vec<SourceLine>> {
        match self.find_functions(address).next().and_then(|_| self.0.section_by_name(".debug_line")) {
            Some(section) => Ok(line_table::find_lines(section.data()?, address)?),
            None => Ok(Vec::new()),
        }
    }
}
