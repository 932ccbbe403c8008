//! Reads the calling thread's CPython frames with no GIL, no reference count change and no Python allocation.
//!
//! Frameworks release the GIL and hold their own locks while they call a driver, so acquiring it could deadlock. It
//! is not needed: only a thread itself changes its frames, each frame owns a reference to its code object, and the
//! fields that are read here never change in a code object that runs.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::sync::LazyLock;

use super::layout::{Layout, read_field};
use super::line_table;

/// Since 3.14, the low bits of a frame's reference to its code are flags.
const REFERENCE_TAG_MASK: usize = 3;
/// The offset of `co_code_adaptive` in 3.11, which has no function that returns a frame's instruction offset.
const BYTECODE_OFFSET_3_11: usize = 184;

pub struct Interpreter {
    layout: Layout,
    code_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    get_thread_state: unsafe extern "C" fn() -> usize,
    convert_offset_to_line: unsafe extern "C" fn(usize, c_int) -> c_int,
    /// Present since 3.12.
    get_instruction_offset: Option<unsafe extern "C" fn(usize) -> c_int>,
}

pub enum Detection {
    Absent,
    Unsupported { version: String },
    Supported(Interpreter),
}

pub static DETECTION: LazyLock<Detection> = LazyLock::new(detect_interpreter);

fn find_symbol(name: &CStr) -> Option<usize> {
    // SAFETY: `name` is NUL-terminated.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        // SAFETY: it has no precondition. It clears the error, which the program must not see.
        unsafe { libc::dlerror() };
        return None;
    }
    Some(address.expose_provenance())
}

/// # Safety
/// `F` must be the type of a pointer to the function `name`.
unsafe fn find_function<F>(name: &CStr) -> Option<F> {
    // SAFETY: guaranteed by the caller.
    find_symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// Returns N for a release or a release candidate of 3.N. An alpha, a beta or a fork may have another layout.
fn parse_minor_version(version: &str) -> Option<u32> {
    let (minor_version, patch) = version.strip_prefix("3.")?.split_once('.')?;
    patch.trim_end_matches('+').replace("rc", "").parse::<u32>().ok()?;
    minor_version.parse().ok()
}

fn detect_interpreter() -> Detection {
    // SAFETY: this is the function's signature. It needs no GIL, and returns a static string.
    let description = unsafe {
        match find_function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion") {
            Some(get_version) => CStr::from_ptr(get_version()).to_string_lossy(),
            None => return Detection::Absent,
        }
    };
    let version = description.split(' ').next().unwrap_or_default();
    parse_minor_version(version)
        .and_then(Interpreter::load_symbols)
        .map_or_else(|| Detection::Unsupported { version: version.to_owned() }, Detection::Supported)
}

impl Interpreter {
    fn load_symbols(minor_version: u32) -> Option<Self> {
        // With `Py_STACKREF_DEBUG`, a frame holds an index in place of its code's address.
        if find_symbol(c"_Py_stackref_get_object").is_some() {
            return None;
        }

        let runtime = find_symbol(c"_PyRuntime")?;
        let code_type = find_symbol(c"PyCode_Type")?;
        // SAFETY: the symbols are of this version of CPython, and each field's type is its function's signature.
        unsafe {
            Some(Self {
                layout: Layout::detect(minor_version, runtime, code_type, find_symbol(c"PyType_Type")?)?,
                code_type,
                is_initialized: find_function(c"Py_IsInitialized")?,
                get_thread_state: find_function(c"PyGILState_GetThisThreadState")?,
                convert_offset_to_line: find_function(c"PyCode_Addr2Line")?,
                get_instruction_offset: find_function(c"PyUnstable_InterpreterFrame_GetLasti"),
            })
        }
    }

    /// Returns the calling thread's frames, innermost first, or `None` if it runs no Python code.
    ///
    /// # Safety
    /// The frames must not be used after the thread has returned to the interpreter.
    #[inline]
    pub unsafe fn get_frames(&self) -> Option<Frames<'_>> {
        let layout = &self.layout.frame;
        // SAFETY: neither function needs the GIL. Finalization clears the flag before it frees any thread state.
        let address = unsafe {
            let thread_state = if (self.is_initialized)() == 0 { 0 } else { (self.get_thread_state)() };
            if thread_state == 0 {
                return None;
            }
            let owner = layout.c_frame.map_or(thread_state, |offset| read_field(thread_state, offset));
            read_field(owner, layout.current_frame)
        };
        (address != 0).then_some(Frames { interpreter: self, address, _not_send: PhantomData })
    }
}

#[derive(Clone)]
pub struct Frames<'a> {
    interpreter: &'a Interpreter,
    address: usize,
    _not_send: PhantomData<*const ()>,
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'a>> {
        let Interpreter { layout, code_type, .. } = self.interpreter;
        while self.address != 0 {
            let address = self.address;
            // SAFETY: `address` is a frame of this thread, which owns a reference to the object in its code field.
            unsafe {
                self.address = read_field(address, layout.frame.previous);
                let code = read_field::<usize>(address, layout.frame.code) & !REFERENCE_TAG_MASK;
                // Since 3.13, the frame that marks an entry from C has `None` there.
                if code != 0
                    && read_field::<usize>(code, layout.header_size - size_of::<usize>()) == *code_type
                {
                    return Some(Frame { interpreter: self.interpreter, address, code });
                }
            }
        }
        None
    }
}

/// The contents of a Python string.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    /// 1, 2 or 4 bytes for each character.
    pub character_size: usize,
    pub bytes: &'a [u8],
}

impl Text<'_> {
    pub fn decode(self) -> String {
        let decode_character = |bytes: &[u8]| {
            let code_point = bytes.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
            char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        self.bytes.chunks(self.character_size.max(1)).map(decode_character).collect()
    }
}

/// A live frame of the calling thread, with its code object.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    interpreter: &'a Interpreter,
    address: usize,
    code: usize,
}

impl<'a> Frame<'a> {
    /// Returns the code object's address and the current instruction's index or address.
    #[inline]
    pub fn get_position(self) -> (usize, usize) {
        let layout = &self.interpreter.layout;
        // SAFETY: the frame is live, and the field has this type in this version.
        let instruction = unsafe {
            match layout.minor_version {
                ..=10 => read_field::<c_int>(self.address, layout.frame.instruction) as usize,
                _ => read_field(self.address, layout.frame.instruction),
            }
        };
        (self.code, instruction)
    }

    /// Returns a number that the interpreter gives to no other code object, where it has one.
    #[inline]
    pub fn get_code_version(self) -> Option<u32> {
        // SAFETY: the code object is live, and `co_version` is a `uint32_t`.
        Some(unsafe { read_field(self.code, self.interpreter.layout.code.version?) })
            .filter(|&version| version != 0)
    }

    #[inline]
    pub fn get_first_line(self) -> i32 {
        // SAFETY: the code object is live, and `co_firstlineno` is an `int`.
        unsafe { read_field(self.code, self.interpreter.layout.code.first_line) }
    }

    #[inline]
    pub fn get_file_name(self) -> Text<'a> {
        // SAFETY: `co_filename` is a string.
        unsafe { self.read_string(self.interpreter.layout.code.file_name) }
    }

    #[inline]
    pub fn get_function_name(self) -> Text<'a> {
        // SAFETY: `co_name` is a string.
        unsafe { self.read_string(self.interpreter.layout.code.name) }
    }

    /// # Safety
    /// The code object must have a string at `offset`.
    #[inline]
    unsafe fn read_string(self, offset: usize) -> Text<'a> {
        let layout = &self.interpreter.layout;
        // SAFETY: the code object owns the string. Its length, hash and state follow the header. Another thread may
        // intern it, which leaves the bits that are used here unchanged.
        unsafe {
            let string: usize = read_field(self.code, offset);
            let length: usize = read_field(string, layout.header_size);
            let state = ((string + layout.header_size + 16) as *const u32).read_volatile()
                >> layout.string_kind_shift;
            let character_size = (state & 7) as usize;
            let (is_compact, is_ascii) = (state & 8 != 0, state & 16 != 0);
            let data = match (is_compact, is_ascii) {
                (true, true) => string + layout.ascii_string_size,
                (true, false) => string + layout.compact_string_size,
                // Before 3.12, a string from a deprecated function can have no data yet.
                _ if character_size == 0 => string,
                _ => read_field(string, layout.compact_string_size),
            };
            Text {
                character_size,
                bytes: std::slice::from_raw_parts(data as *const u8, length * character_size),
            }
        }
    }

    #[inline]
    pub fn get_line_table(self) -> &'a [u8] {
        let layout = &self.interpreter.layout;
        // SAFETY: the code object owns the `bytes` object, in which a size, a hash and the data follow the header.
        unsafe {
            let table: usize = read_field(self.code, layout.code.line_table);
            let data = (table + layout.header_size + 16) as *const u8;
            std::slice::from_raw_parts(data, read_field(table, layout.header_size))
        }
    }

    /// Returns `None` for a frame that has not started, and for one that the interpreter inserted.
    pub fn find_line(self) -> Option<u32> {
        let Interpreter { layout, convert_offset_to_line, get_instruction_offset, .. } = self.interpreter;
        let (code, instruction) = self.get_position();
        let byte_offset = match layout.minor_version {
            9 => instruction as c_int,
            10 => instruction as c_int * 2,
            11 => instruction.wrapping_sub(code + BYTECODE_OFFSET_3_11) as c_int,
            // SAFETY: the frame is live, and the function only subtracts two of its addresses.
            _ => unsafe { (*get_instruction_offset)?(self.address) },
        };

        let table_offset = usize::try_from(byte_offset).ok()?;
        let line = match layout.minor_version {
            // SAFETY: the code object is live, and in these versions the function only reads its line table.
            ..=10 => unsafe { convert_offset_to_line(code, byte_offset) },
            _ => line_table::find_line(self.get_line_table(), self.get_first_line(), table_offset)?,
        };
        u32::try_from(line).ok().filter(|&line| line != 0)
    }
}
