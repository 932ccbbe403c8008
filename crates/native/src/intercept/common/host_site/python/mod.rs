//! Finds the user's line among a thread's Python frames.
//!
//! A code object or a string can be freed, and its address reused, between two calls. So an address only locates a
//! cache entry, and the contents decide whether the entry still applies.

mod interpreter;
mod layout;
mod line_table;

pub use interpreter::{DETECTION, Detection, Frames};
use interpreter::{Frame, Text};
use kernscope_core::HostSite;
use rustc_hash::FxHashMap;

use super::origin::{FileOrigin, classify_python_file, find_package_directory, has_package_directory_at};

const MAX_CACHED_BYTES_PER_THREAD: usize = 4 << 20;

struct CachedText {
    character_size: usize,
    bytes: Box<[u8]>,
}

impl CachedText {
    fn new(text: Text) -> Self {
        Self { character_size: text.character_size, bytes: text.bytes.into() }
    }

    #[inline]
    fn matches(&self, text: Text) -> bool {
        self.character_size == text.character_size && *self.bytes == *text.bytes
    }
}

struct CachedFile {
    name: CachedText,
    origin: FileOrigin,
    package_directory_offset: Option<usize>,
}

/// What determines the line of an instruction. A version spares comparing a table that can be many kilobytes long.
enum LineMapping {
    Version(u32),
    Table(Box<[u8]>),
}

struct CachedSite {
    file_name: CachedText,
    function_name: CachedText,
    first_line: i32,
    line_mapping: LineMapping,
    /// `None` for an instruction with no line.
    id: Option<u32>,
}

impl CachedSite {
    #[inline]
    fn matches(&self, frame: Frame) -> bool {
        self.first_line == frame.get_first_line()
            && self.file_name.matches(frame.get_file_name())
            && self.function_name.matches(frame.get_function_name())
            && match &self.line_mapping {
                LineMapping::Version(version) => frame.get_code_version() == Some(*version),
                LineMapping::Table(table) => **table == *frame.get_line_table(),
            }
    }
}

#[derive(Default)]
pub struct FrameCache {
    /// By the address of the name's characters.
    files: FxHashMap<usize, CachedFile>,
    /// By the frame's position.
    sites: FxHashMap<(usize, usize), CachedSite>,
    byte_count: usize,
    /// Where the latest name had its package directory. Most frames share it, and then need no lookup.
    package_directory_offset: usize,
}

impl FrameCache {
    /// Returns the site of the innermost frame in the user's code, or else `caller_site`, or else the outermost
    /// frame's. `intern_site` gives a site its ID.
    #[inline]
    pub fn find_user_site(
        &mut self,
        frames: Frames,
        caller_site: Option<u32>,
        intern_site: impl Fn(HostSite) -> u32,
    ) -> Option<u32> {
        let mut outermost_library_frame = None;
        for frame in frames {
            let file_name = frame.get_file_name();
            if has_package_directory_at(file_name.bytes, self.package_directory_offset) {
                outermost_library_frame = Some(frame);
                continue;
            }

            match self.get_origin(file_name) {
                FileOrigin::User => {
                    if let Some(id) = self.get_site(frame, &intern_site) {
                        return Some(id);
                    }
                }
                FileOrigin::Library | FileOrigin::Framework => outermost_library_frame = Some(frame),
                FileOrigin::Shim => {}
            }
        }
        caller_site.or_else(|| self.get_site(outermost_library_frame?, &intern_site))
    }

    pub fn is_innermost_in_framework(&mut self, mut frames: Frames) -> bool {
        frames.next().is_some_and(|frame| self.get_origin(frame.get_file_name()) == FileOrigin::Framework)
    }

    #[inline]
    fn get_origin(&mut self, file_name: Text) -> FileOrigin {
        match self.files.get(&file_name.bytes.as_ptr().addr()) {
            Some(file) if file.name.matches(file_name) => {
                self.package_directory_offset =
                    file.package_directory_offset.unwrap_or(self.package_directory_offset);
                file.origin
            }
            _ => self.insert_file(file_name),
        }
    }

    #[cold]
    fn insert_file(&mut self, file_name: Text) -> FileOrigin {
        let origin = classify_python_file(&file_name.decode());
        self.reserve_bytes(size_of::<CachedFile>() + file_name.bytes.len());
        let file = CachedFile {
            name: CachedText::new(file_name),
            origin,
            package_directory_offset: find_package_directory(file_name.bytes),
        };
        self.files.insert(file_name.bytes.as_ptr().addr(), file);
        origin
    }

    #[inline]
    fn get_site(&mut self, frame: Frame, intern_site: &dyn Fn(HostSite) -> u32) -> Option<u32> {
        match self.sites.get(&frame.get_position()) {
            Some(site) if site.matches(frame) => site.id,
            _ => self.insert_site(frame, intern_site),
        }
    }

    #[cold]
    fn insert_site(&mut self, frame: Frame, intern_site: &dyn Fn(HostSite) -> u32) -> Option<u32> {
        let file_name = frame.get_file_name();
        let function_name = frame.get_function_name();
        let id = frame.find_line().map(|line| {
            intern_site(HostSite {
                function: Some(function_name.decode()),
                file: Some(file_name.decode()),
                line: Some(line),
                module: None,
            })
        });

        let (line_mapping, table_size) = match frame.get_code_version() {
            Some(version) => (LineMapping::Version(version), 0),
            None => (LineMapping::Table(frame.get_line_table().into()), frame.get_line_table().len()),
        };
        self.reserve_bytes(
            size_of::<CachedSite>() + file_name.bytes.len() + function_name.bytes.len() + table_size,
        );
        let site = CachedSite {
            file_name: CachedText::new(file_name),
            function_name: CachedText::new(function_name),
            first_line: frame.get_first_line(),
            line_mapping,
            id,
        };
        self.sites.insert(frame.get_position(), site);
        id
    }

    /// Empties the cache if `byte_count` more bytes would exceed its limit.
    fn reserve_bytes(&mut self, byte_count: usize) {
        if self.byte_count + byte_count > MAX_CACHED_BYTES_PER_THREAD {
            *self = Self::default();
        }
        self.byte_count += byte_count;
    }
}
