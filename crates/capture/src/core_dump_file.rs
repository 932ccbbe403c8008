//! The container of a GPU core dump: an ELF file whose sections form a tree of tables.
//!
//! The file is read piecewise, as it has several sections for each resident thread.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytemuck::{Pod, Zeroable};

const ELF64_LITTLE_ENDIAN: [u8; 6] = *b"\x7fELF\x02\x01";
const ET_CORE: u16 = 4;
const EM_CUDA: u16 = 190;
const SHT_NULL: u32 = 0;
const SHT_NOBITS: u32 = 8;
const HEADERS_PER_READ: u32 = 1024;
/// Far above the size of any table that a driver writes.
const MAX_TABLE_BYTES: u64 = 16 << 20;

// The values of `CudbgSectionHeaderTypes`.
pub const RELOCATED_IMAGE: u32 = 0x8000_0007;
pub const BACKTRACE_TABLE: u32 = 0x8000_0008;
pub const DEVICE_TABLE: u32 = 0x8000_0009;
pub const CONTEXT_TABLE: u32 = 0x8000_000a;
pub const SM_TABLE: u32 = 0x8000_000b;
pub const GRID_TABLE: u32 = 0x8000_000c;
pub const BLOCK_TABLE: u32 = 0x8000_000d;
pub const WARP_TABLE: u32 = 0x8000_000e;
pub const LANE_TABLE: u32 = 0x8000_000f;
pub const MODULE_TABLE: u32 = 0x8000_0010;

#[derive(Debug, thiserror::Error)]
pub enum CoreDumpError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is not a CUDA core dump")]
    UnknownFormat,
    #[error("the file is truncated: it has {file_bytes} bytes, and {expected_bytes} are expected")]
    Truncated { file_bytes: u64, expected_bytes: u64 },
    #[error("section {index} is not a valid table: it has {bytes} bytes, in entries of {entry_bytes}")]
    InvalidTable { index: u32, bytes: u64, entry_bytes: u64 },
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FileHeader {
    identification: [u8; 16],
    file_type: u16,
    machine: u16,
    _version_to_program_headers: [u32; 5],
    section_headers_offset: u64,
    _flags_to_program_header_count: [u16; 5],
    section_header_bytes: u16,
    section_count: u16,
    _names_index: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SectionHeader {
    _name: u32,
    section_type: u32,
    _flags_and_address: [u64; 2],
    offset: u64,
    bytes: u64,
    link: u32,
    info: u32,
    _alignment: u64,
    entry_bytes: u64,
}

/// Identifies a table's entry. A section names its parent entry in `sh_link` and `sh_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    pub section_index: u32,
    pub entry_index: u32,
}

#[derive(Clone, Copy)]
pub struct Section {
    pub index: u32,
    header: SectionHeader,
}

impl Section {
    fn get_parent(&self) -> EntryId {
        EntryId { section_index: self.header.link, entry_index: self.header.info }
    }
}

/// The leading fields of an entry. Drivers append fields, and those that the file lacks read as zero.
pub trait TableEntry: Pod {
    const SECTION_TYPE: u32;
    /// The size of the fields that every driver writes.
    const MIN_BYTES: usize = size_of::<Self>();
}

pub struct CoreDumpFile {
    file: File,
    file_bytes: u64,
    section_headers_offset: u64,
    section_count: u32,
    /// By section type. It omits the sections of single threads.
    sections: BTreeMap<u32, Vec<Section>>,
}

impl CoreDumpFile {
    pub fn open(path: &Path) -> Result<Self, CoreDumpError> {
        let file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        let mut dump =
            Self { file, file_bytes, section_headers_offset: 0, section_count: 0, sections: BTreeMap::new() };

        let header: FileHeader = dump.read_value(0)?;
        if !header.identification.starts_with(&ELF64_LITTLE_ENDIAN)
            || (header.file_type, header.machine) != (ET_CORE, EM_CUDA)
            || usize::from(header.section_header_bytes) != size_of::<SectionHeader>()
        {
            return Err(CoreDumpError::UnknownFormat);
        }
        dump.section_headers_offset = header.section_headers_offset;
        dump.section_count = match header.section_count {
            // A count that overflows the file header's field is in section 0.
            0 => u32::try_from(dump.read_value::<SectionHeader>(header.section_headers_offset)?.bytes)
                .map_err(|_| CoreDumpError::UnknownFormat)?,
            count => count.into(),
        };

        let is_indexed = |section_type| matches!(section_type, RELOCATED_IMAGE | DEVICE_TABLE..=MODULE_TABLE);
        for section in dump.scan_sections(|section| is_indexed(section.header.section_type))? {
            dump.sections.entry(section.header.section_type).or_default().push(section);
        }
        if !dump.sections.contains_key(&DEVICE_TABLE) {
            return Err(CoreDumpError::UnknownFormat);
        }
        for sections in dump.sections.values_mut() {
            sections.sort_by_key(Section::get_parent);
        }
        Ok(dump)
    }

    fn check_range(&self, offset: u64, bytes: u64) -> Result<(), CoreDumpError> {
        let expected_bytes = offset.saturating_add(bytes);
        if expected_bytes > self.file_bytes {
            return Err(CoreDumpError::Truncated { file_bytes: self.file_bytes, expected_bytes });
        }
        Ok(())
    }

    fn read_range(&self, offset: u64, bytes: u64) -> Result<Vec<u8>, CoreDumpError> {
        self.check_range(offset, bytes)?;
        let mut data = vec![0; bytes as usize];
        self.file.read_exact_at(&mut data, offset)?;
        Ok(data)
    }

    fn read_value<T: Pod>(&self, offset: u64) -> Result<T, CoreDumpError> {
        Ok(bytemuck::pod_read_unaligned(&self.read_range(offset, size_of::<T>() as u64)?))
    }

    /// Returns the non-empty sections that match `predicate`, and checks that every section is in the file.
    fn scan_sections(&self, predicate: impl Fn(&Section) -> bool) -> Result<Vec<Section>, CoreDumpError> {
        let count_header_bytes = |count: u32| u64::from(count) * size_of::<SectionHeader>() as u64;
        self.check_range(self.section_headers_offset, count_header_bytes(self.section_count))?;

        let mut sections = Vec::new();
        for first_index in (0..self.section_count).step_by(HEADERS_PER_READ as usize) {
            let count = HEADERS_PER_READ.min(self.section_count - first_index);
            let offset = self.section_headers_offset + count_header_bytes(first_index);
            let headers = self.read_range(offset, count_header_bytes(count))?;
            for (header, index) in headers.chunks(size_of::<SectionHeader>()).zip(first_index..) {
                let header: SectionHeader = bytemuck::pod_read_unaligned(header);
                if header.bytes == 0 || matches!(header.section_type, SHT_NULL | SHT_NOBITS) {
                    continue;
                }
                self.check_range(header.offset, header.bytes)?;
                sections.extend(Some(Section { index, header }).filter(&predicate));
            }
        }
        Ok(sections)
    }

    /// Returns the sections of `section_type`, each with its parent.
    pub fn list_sections(&self, section_type: u32) -> impl Iterator<Item = (Section, EntryId)> {
        self.sections.get(&section_type).into_iter().flatten().map(|section| (*section, section.get_parent()))
    }

    pub fn read_section(&self, section: &Section) -> Result<Vec<u8>, CoreDumpError> {
        self.read_range(section.header.offset, section.header.bytes)
    }

    pub fn read_table<T: TableEntry>(&self, section: &Section) -> Result<Vec<(EntryId, T)>, CoreDumpError> {
        let SectionHeader { bytes, entry_bytes, .. } = section.header;
        if entry_bytes < T::MIN_BYTES as u64 || !bytes.is_multiple_of(entry_bytes) || bytes > MAX_TABLE_BYTES
        {
            return Err(CoreDumpError::InvalidTable { index: section.index, bytes, entry_bytes });
        }

        let known_bytes = size_of::<T>().min(entry_bytes as usize);
        let decode_entry = |(data, entry_index): (&[u8], u32)| {
            let mut entry = T::zeroed();
            bytemuck::bytes_of_mut(&mut entry)[..known_bytes].copy_from_slice(&data[..known_bytes]);
            (EntryId { section_index: section.index, entry_index }, entry)
        };
        Ok(self.read_section(section)?.chunks(entry_bytes as usize).zip(0..).map(decode_entry).collect())
    }

    /// Returns the entries of the table of `T` under `parent`, or none if there is no such table.
    pub fn read_children<T: TableEntry>(&self, parent: EntryId) -> Result<Vec<(EntryId, T)>, CoreDumpError> {
        let section = if T::SECTION_TYPE == BACKTRACE_TABLE {
            self.scan_sections(|section| {
                section.header.section_type == BACKTRACE_TABLE && section.get_parent() == parent
            })?
            .pop()
        } else {
            self.sections.get(&T::SECTION_TYPE).and_then(|sections| {
                Some(sections[sections.binary_search_by_key(&parent, Section::get_parent).ok()?])
            })
        };
        section.map_or(Ok(Vec::new()), |section| self.read_table(&section))
    }
}
