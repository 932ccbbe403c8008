//! Writes an x86-64 shared library whose exports are stubs. On its first call, a stub loads `libkernscope.so` and asks
//! it where to jump. A process that calls none loads nothing more.

use std::ffi::CStr;

use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, ProgramHeader, Rel, Sym};
use object::{Endianness, elf};

const PAGE_BYTES: u64 = 4096;
const STUB_BYTES: usize = 32;
const SEGMENT_COUNT: u32 = 4;
const DYNAMIC_ENTRY_COUNT: u64 = 11;

/// The code that every stub jumps to.
pub struct Dispatcher<'a> {
    /// The data segment starts with pointers to these functions, and then to the three strings of a [`StubLibrary`].
    pub imports: &'a [&'a [u8]],
    pub code: &'a [u8],
}

pub struct StubLibrary<'a> {
    pub soname: &'a [u8],
    pub exports: &'a [Vec<u8>],
    pub kernscope_path: &'a [u8],
    /// The function of `kernscope_path` that takes an export's name and `original_path`, and returns an address.
    pub resolver: &'a CStr,
    /// The stubs forward to this library if `kernscope_path` cannot be loaded.
    pub original_path: &'a [u8],
}

// Every stub jumps here, with `rax` at the pointer table, `r10` at its target's slot and `r11` at its name. No export
// is variadic, so none of the three holds an argument. The code is only copied, and has no relocation.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl kernscope_dispatch_start, kernscope_dispatch_end",
    "kernscope_dispatch_start:",
    "cmp qword ptr [r10], 0",
    "jne 4f",
    ".irp register, rbx, r12, r10, rdi, rsi, rdx, rcx, r8, r9",
    "push \\register",
    ".endr",
    "sub rsp, 64",
    ".irp index, 0, 1, 2, 3, 4, 5, 6, 7",
    "movq qword ptr [rsp + 8 * \\index], xmm\\index",
    ".endr",
    "mov rbx, rax",
    "mov r12, r11",
    "mov rdi, [rbx + 16]",
    "mov esi, {flags}",
    "call [rbx]",
    "test rax, rax",
    "jz 2f",
    "mov rdi, rax",
    "mov rsi, [rbx + 24]",
    "call [rbx + 8]",
    "test rax, rax",
    "jz 2f",
    "mov rdi, r12",
    "mov rsi, [rbx + 32]",
    "call rax",
    "jmp 3f",
    "2:",
    "mov rdi, [rbx + 32]",
    "mov esi, {flags}",
    "call [rbx]",
    "mov rdi, rax",
    "mov rsi, r12",
    "call [rbx + 8]",
    "3:",
    ".irp index, 0, 1, 2, 3, 4, 5, 6, 7",
    "movq xmm\\index, qword ptr [rsp + 8 * \\index]",
    ".endr",
    "add rsp, 64",
    ".irp register, r9, r8, rcx, rdx, rsi, rdi, r10, r12, rbx",
    "pop \\register",
    ".endr",
    "mov [r10], rax",
    "4:",
    "jmp [r10]",
    "kernscope_dispatch_end:",
    ".popsection",
    flags = const libc::RTLD_LAZY,
);

fn get_dispatch_code() -> &'static [u8] {
    unsafe extern "C" {
        static kernscope_dispatch_start: u8;
        static kernscope_dispatch_end: u8;
    }
    let (start, end) = (&raw const kernscope_dispatch_start, &raw const kernscope_dispatch_end);
    // SAFETY: the two labels enclose read-only bytes of one section.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// Appends an instruction that ends in the distance to `target`. File offsets equal addresses.
fn append_relative(image: &mut Vec<u8>, opcode: &[u8], target: u64) {
    image.extend(opcode);
    image.extend((target.wrapping_sub(image.len() as u64 + 4) as u32).to_le_bytes());
}

/// Pads `image` to a multiple of `alignment`, and returns its length.
fn align_end(image: &mut Vec<u8>, alignment: u64) -> u64 {
    image.resize(image.len().next_multiple_of(alignment as usize), 0);
    image.len() as u64
}

impl StubLibrary<'_> {
    pub fn write_image(&self) -> Vec<u8> {
        self.write_image_with(Dispatcher { imports: &[b"dlopen", b"dlsym"], code: get_dispatch_code() })
    }

    pub fn write_image_with(&self, Dispatcher { imports, code }: Dispatcher) -> Vec<u8> {
        let encoder = Encoder::new(Endianness::Little, true, elf::EM_X86_64);
        let header_bytes =
            encoder.file_header_size() + u64::from(SEGMENT_COUNT) * encoder.program_header_size();
        let mut image = vec![0; header_bytes as usize];

        // The writable segment comes first, so that the code can refer to it.
        let table = align_end(&mut image, 8);
        let slots = table + 8 * (imports.len() as u64 + 3);
        let dynamic = slots + 8 * self.exports.len() as u64;
        let dynamic_bytes = DYNAMIC_ENTRY_COUNT * encoder.dyn_size();
        image.resize((dynamic + dynamic_bytes) as usize, 0);

        let strings = align_end(&mut image, PAGE_BYTES);
        let mut add_string = |text: &[u8]| {
            let offset = image.len() as u64 - strings;
            image.extend(text.iter().chain(&[0]));
            offset
        };
        let [_, soname, dependency] = [b"", self.soname, b"libdl.so.2"].map(&mut add_string);
        let table_strings =
            [self.kernscope_path, self.resolver.to_bytes(), self.original_path].map(&mut add_string);
        let names = Vec::from_iter(imports.iter().copied().chain(self.exports.iter().map(Vec::as_slice)));
        let name_offsets = Vec::from_iter(names.iter().map(|name| add_string(name)));

        let dispatch = align_end(&mut image, 16);
        image.extend(code);
        let mut addresses = vec![0; imports.len()];
        for (index, name) in (0..).zip(&name_offsets[imports.len()..]) {
            addresses.push(align_end(&mut image, STUB_BYTES as u64));
            // `lea rax`, `lea r10`, `lea r11` and `jmp`.
            append_relative(&mut image, &[0x48, 0x8d, 0x05], table);
            append_relative(&mut image, &[0x4c, 0x8d, 0x15], slots + 8 * index);
            append_relative(&mut image, &[0x4c, 0x8d, 0x1d], strings + name);
            append_relative(&mut image, &[0xe9], dispatch);
        }

        let symbols = align_end(&mut image, 8);
        encoder.null_symbol(&mut image);
        for (&name, &address) in name_offsets.iter().zip(&addresses) {
            let symbol = Sym {
                // The loader only asks whether a symbol has a section.
                section: (address != 0).then_some(1),
                st_name: name as u32,
                st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
                st_other: Default::default(),
                st_shndx: elf::SHN_UNDEF,
                st_value: address,
                st_size: if address == 0 { 0 } else { STUB_BYTES as u64 },
            };
            encoder.symbol(&mut image, &symbol);
        }
        let hash_table = image.len() as u64;
        let symbol_count = names.len() as u32 + 1;
        let get_hash = |index: u32| Some(elf::hash(names[index.checked_sub(1)? as usize]));
        encoder.hash_table(&mut image, 2 * symbol_count + 1, symbol_count, get_hash);

        let relocations = align_end(&mut image, 8);
        let imports = (1..=imports.len() as u32).map(|symbol| (symbol, elf::R_X86_64_GLOB_DAT, 0));
        let pointers = table_strings.map(|offset| (0, elf::R_X86_64_RELATIVE, (strings + offset) as i64));
        for (r_offset, (r_sym, r_type, r_addend)) in (table..).step_by(8).zip(imports.chain(pointers)) {
            encoder.relocation(&mut image, true, &Rel { r_offset, r_sym, r_type, r_addend });
        }
        let end = image.len() as u64;

        let entries: [_; DYNAMIC_ENTRY_COUNT as usize] = [
            (elf::DT_NEEDED, dependency),
            (elf::DT_SONAME, soname),
            (elf::DT_HASH, hash_table),
            (elf::DT_STRTAB, strings),
            (elf::DT_STRSZ, dispatch - strings),
            (elf::DT_SYMTAB, symbols),
            (elf::DT_SYMENT, encoder.sym_size()),
            (elf::DT_RELA, relocations),
            (elf::DT_RELASZ, end - relocations),
            (elf::DT_RELAENT, encoder.rel_size(true)),
            (elf::DT_NULL, 0),
        ];
        let mut bytes = Vec::new();
        for (tag, value) in entries {
            encoder.dynamic(&mut bytes, tag, value).expect("any value fits in 64 bits");
        }
        image[dynamic as usize..][..bytes.len()].copy_from_slice(&bytes);

        let headers = write_headers(encoder, strings..end, dynamic..dynamic + dynamic_bytes);
        image[..headers.len()].copy_from_slice(&headers);
        image
    }
}

fn write_headers(
    encoder: Encoder<Endianness>,
    code: std::ops::Range<u64>,
    dynamic: std::ops::Range<u64>,
) -> Vec<u8> {
    let header = FileHeader { e_type: elf::ET_DYN, e_machine: elf::EM_X86_64, ..FileHeader::default() };
    let layout = FileHeaderLayout {
        e_phoff: encoder.file_header_size(),
        segment_num: SEGMENT_COUNT,
        ..Default::default()
    };
    let mut bytes = Vec::new();
    encoder.file_header(&mut bytes, &header, &layout).expect("the segment count fits");

    let segments: [_; SEGMENT_COUNT as usize] = [
        (elf::PT_LOAD, elf::PF_R | elf::PF_W, 0..code.start, PAGE_BYTES),
        (elf::PT_LOAD, elf::PF_R | elf::PF_X, code, PAGE_BYTES),
        (elf::PT_DYNAMIC, elf::PF_R | elf::PF_W, dynamic, 8),
        // Without it, the loader would make the program's stack executable.
        (elf::PT_GNU_STACK, elf::PF_R | elf::PF_W, 0..0, 16),
    ];
    for (p_type, p_flags, range, p_align) in segments {
        let (start, size) = (range.start, range.end - range.start);
        let segment = ProgramHeader {
            p_type,
            p_flags,
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: size,
            p_memsz: size,
            p_align,
        };
        encoder.program_header(&mut bytes, &segment);
    }
    bytes
}
