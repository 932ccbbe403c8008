//! Where each version of CPython keeps its frames, code objects and strings on a 64-bit system.

use std::ffi::{CStr, c_char};

/// The size of `PyObject`. A free-threaded build has a larger one.
const HEADER_SIZE: usize = 16;
const FREE_THREADED_HEADER_SIZE: usize = 32;
/// The offset of `PyTypeObject::tp_members` from the end of the object header.
const TYPE_MEMBERS: usize = 224;
/// The distance from `co_firstlineno` to `co_version`, since 3.12.
const FIRST_LINE_TO_VERSION: usize = 24;
const DEBUG_OFFSETS_COOKIE: [u8; 8] = *b"xdebugpy";
/// The index of `_Py_DebugOffsets::free_threaded`, in words.
const FREE_THREADED_INDEX: usize = 2;

/// Byte offsets of the fields that link a thread's frames.
pub struct FrameLayout {
    /// Of `PyThreadState::cframe`, which holds the current frame in 3.11 and 3.12.
    pub c_frame: Option<usize>,
    pub current_frame: usize,
    pub previous: usize,
    pub code: usize,
    /// Of an `int` index up to 3.10, and of a pointer after that.
    pub instruction: usize,
}

/// Byte offsets in `PyCodeObject`.
pub struct CodeLayout {
    pub file_name: usize,
    pub name: usize,
    pub first_line: usize,
    pub line_table: usize,
    pub version: Option<usize>,
}

pub struct Layout {
    pub minor_version: u32,
    pub header_size: usize,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    /// The position of `kind` in a string's state. The `compact` and `ascii` flags follow its three bits.
    pub string_kind_shift: u32,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub ascii_string_size: usize,
    pub compact_string_size: usize,
}

/// `PyMemberDef`, which is part of the stable ABI.
#[repr(C)]
struct Member {
    name: *const c_char,
    _type: i32,
    offset: usize,
    _flags: i32,
    _documentation: *const c_char,
}

/// # Safety
/// `base + offset` must be the address of a `T` that no other thread writes.
#[inline]
pub unsafe fn read_field<T: Copy>(base: usize, offset: usize) -> T {
    // SAFETY: guaranteed by the caller.
    unsafe { ((base + offset) as *const T).read() }
}

impl Layout {
    /// Returns `None` for a version or a build whose layout is unknown.
    ///
    /// # Safety
    /// The addresses must be those of `_PyRuntime`, `PyCode_Type` and `PyType_Type` in CPython 3.`minor_version`.
    pub unsafe fn detect(
        minor_version: u32,
        runtime: usize,
        code_type: usize,
        type_type: usize,
    ) -> Option<Self> {
        let make_frame_layout = |c_frame, [current_frame, previous, code, instruction]: [usize; 4]| {
            (FrameLayout { c_frame, current_frame, previous, code, instruction }, false)
        };
        // SAFETY: since 3.13, `_PyRuntime` starts with a constant `_Py_DebugOffsets` that is longer than each index.
        let read_debug_offsets = |indices: [usize; 4]| unsafe {
            let read_word = |index| read_field::<usize>(runtime, index * size_of::<usize>());
            let (frame, _) = make_frame_layout(None, indices.map(read_word));
            (read_field::<[u8; 8]>(runtime, 0) == DEBUG_OFFSETS_COOKIE)
                .then(|| (frame, read_word(FREE_THREADED_INDEX) != 0))
        };
        let (frame, is_free_threaded) = match minor_version {
            9 => make_frame_layout(None, [24, 24, 32, 104]),
            10 => make_frame_layout(None, [24, 24, 32, 96]),
            11 => make_frame_layout(Some(56), [8, 48, 32, 56]),
            12 => make_frame_layout(Some(56), [0, 8, 0, 56]),
            // The table of offsets itself changes with each minor version.
            13 => read_debug_offsets([23, 29, 30, 31])?,
            14 => read_debug_offsets([26, 32, 33, 34])?,
            15 => read_debug_offsets([26, 40, 41, 42])?,
            _ => return None,
        };

        let header_size = if is_free_threaded { FREE_THREADED_HEADER_SIZE } else { HEADER_SIZE };
        // SAFETY: a type object is larger than either header. `Py_TRACE_REFS` moves `ob_type`, and is rejected here.
        if unsafe { read_field::<usize>(code_type, header_size - size_of::<usize>()) } != type_type {
            return None;
        }

        // SAFETY: with this header size, the field is `tp_members`: null, or a static array that ends in a null name.
        let find_member = |name: &CStr| unsafe {
            let members = read_field::<*const Member>(code_type, header_size + TYPE_MEMBERS);
            (0..)
                .map_while(|index| {
                    members.wrapping_add(index).as_ref().filter(|member| !member.name.is_null())
                })
                .find(|member| CStr::from_ptr(member.name) == name)
                .map(|member| member.offset)
        };
        let first_line = find_member(c"co_firstlineno")?;
        let code = CodeLayout {
            file_name: find_member(c"co_filename")?,
            name: find_member(c"co_name")?,
            first_line,
            line_table: find_member(if minor_version == 9 { c"co_lnotab" } else { c"co_linetable" })?,
            version: (minor_version >= 12).then_some(first_line + FIRST_LINE_TO_VERSION),
        };

        Some(Self {
            minor_version,
            header_size,
            frame,
            code,
            string_kind_shift: if is_free_threaded && minor_version >= 14 { 8 } else { 2 },
            ascii_string_size: header_size + if minor_version >= 12 { 24 } else { 32 },
            compact_string_size: header_size + if minor_version >= 12 { 40 } else { 56 },
        })
    }
}
