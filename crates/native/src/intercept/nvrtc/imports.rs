//! Redirects one loaded module's calls of an imported function, by writing its global offset table.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

const PAGE_BYTES: usize = 4096;
const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_JMPREL: usize = 23;

pub struct LoadedModule<'a> {
    pub path: &'a Path,
    load_bias: usize,
    segments: &'a [Elf64_Phdr],
}

impl LoadedModule<'_> {
    /// # Safety
    /// The module that contains `address` must stay loaded while the result is in use.
    pub unsafe fn find(address: usize) -> Option<Self> {
        type Search<'a> = (usize, Option<LoadedModule<'a>>);
        unsafe extern "C" fn visit_module(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the C library passes a valid `dl_phdr_info`, and the `search` pointer that it receives below.
            let (module, (address, result)) = unsafe {
                let info = &*info;
                let module = LoadedModule {
                    path: Path::new(OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes())),
                    load_bias: info.dlpi_addr as usize,
                    segments: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                };
                (module, &mut *search.cast::<Search>())
            };
            let contains_address = module.list_segments(libc::PT_LOAD).any(|range| range.contains(address));
            *result = contains_address.then_some(module);
            contains_address.into()
        }
        let mut search: Search = (address, None);
        // SAFETY: `visit_module` casts the pointer back to the type of `search`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit_module), (&raw mut search).cast()) };
        search.1
    }

    fn list_segments(&self, segment_type: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type == segment_type).map(|segment| {
            let start = self.load_bias.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
        })
    }

    fn find_dynamic_value(&self, tag: usize) -> Option<usize> {
        let segment = self.list_segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, and is an array of tags and values.
        let entries = unsafe {
            std::slice::from_raw_parts(
                segment.start as *const [usize; 2],
                segment.len() / size_of::<[usize; 2]>(),
            )
        };
        entries
            .iter()
            .take_while(|entry| entry[0] != DT_NULL)
            .find(|entry| entry[0] == tag)
            .map(|entry| entry[1])
    }

    /// The loader adds the bias to these values only where the dynamic segment is writable.
    fn find_dynamic_address(&self, tag: usize) -> Option<usize> {
        self.find_dynamic_value(tag)
            .map(|value| if value < self.load_bias { value + self.load_bias } else { value })
    }

    /// Returns the name of each function that the module imports, and the address of its slot in the table.
    fn list_imports(&self) -> Option<impl Iterator<Item = (&CStr, usize)>> {
        let symbols = self.find_dynamic_address(DT_SYMTAB)? as *const Elf64_Sym;
        let strings = self.find_dynamic_address(DT_STRTAB)? as *const c_char;
        let relocations = self.find_dynamic_address(DT_JMPREL)? as *const Elf64_Rela;
        let relocation_count = self.find_dynamic_value(DT_PLTRELSZ)? / size_of::<Elf64_Rela>();
        // SAFETY: the loader has used these same tables to relocate the module.
        Some((0..relocation_count).map(move |index| unsafe {
            let relocation = &*relocations.add(index);
            let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
            (
                CStr::from_ptr(strings.add(symbol.st_name as usize)),
                self.load_bias + relocation.r_offset as usize,
            )
        }))
    }

    /// # Safety
    /// Each replacement must have the signature of the function of that name, and no thread may be running the module.
    pub unsafe fn redirect_imports(
        &self,
        find_replacement: impl Fn(&CStr) -> Option<*const ()>,
    ) -> io::Result<()> {
        let imports = self.list_imports().into_iter().flatten();
        let replacements =
            Vec::from_iter(imports.filter_map(|(name, slot)| Some((slot, find_replacement(name)?))));
        if replacements.is_empty() {
            return Err(io::Error::other("its procedure linkage table has no function to redirect"));
        }

        for (slot, replacement) in replacements {
            // The loader protects only the pages that end within the segment.
            let page = slot & !(PAGE_BYTES - 1);
            let is_read_only = self
                .list_segments(libc::PT_GNU_RELRO)
                .any(|range| range.contains(&slot) && page + PAGE_BYTES <= range.end);
            let set_protection = |protection| {
                // SAFETY: the page is the module's data, and it stays readable.
                let has_failed =
                    is_read_only && unsafe { libc::mprotect(page as *mut _, PAGE_BYTES, protection) } != 0;
                if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            };

            set_protection(libc::PROT_READ | libc::PROT_WRITE)?;
            // SAFETY: the slot is an aligned, writable function pointer, and the caller guarantees the rest.
            unsafe { (slot as *mut *const ()).write(replacement) };
            set_protection(libc::PROT_READ)?;
        }
        Ok(())
    }
}
