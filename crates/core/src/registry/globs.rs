//! Compiles globs for `ks_match_glob`: each glob's length and atoms, then a terminating zero.

use glob::Pattern;

use crate::layout::{ATOM_BYTE, ATOM_CHARACTER, ATOM_STAR, ATOM_WORDS};

fn encode_atom(kind: u32, bytes: impl IntoIterator<Item = u8>) -> [u32; ATOM_WORDS as usize] {
    let mut atom = [0; _];
    atom[0] = kind;
    bytes.into_iter().for_each(|byte| atom[1 + usize::from(byte / 32)] |= 1 << (byte % 32));
    atom
}

/// The length in bytes of the first atom of `glob`, which must be valid.
fn get_atom_length(glob: &str) -> usize {
    let first_char_length = |text: &str| text.chars().next().map_or(0, char::len_utf8);
    let Some(class) = glob.strip_prefix("[!").or(glob.strip_prefix('[')) else {
        return first_char_length(glob);
    };
    // A bracket that comes first in a class is a member of it.
    let rest = &class[first_char_length(class)..];
    glob.len() - rest.len() + rest.find(']').map_or(rest.len(), |end| end + 1)
}

fn compile_glob(mut glob: &str) -> Vec<u32> {
    let mut atoms = Vec::new();
    while !glob.is_empty() {
        let text;
        (text, glob) = glob.split_at(get_atom_length(glob));
        match text.as_bytes()[0] {
            // The device skips spaces too, as the preprocessor may have changed them.
            b' ' => {}
            b'*' => atoms.extend(encode_atom(ATOM_STAR, [])),
            b'?' | b'[' => {
                let pattern = Pattern::new(text).unwrap_or_default();
                // A non-ASCII character is matched by its leading byte.
                let candidates = ('\0'..='\u{80}').chain(text.chars());
                let leading_bytes = candidates
                    .filter(|c| pattern.matches(c.encode_utf8(&mut [0; 4])))
                    .flat_map(|c| match c {
                        '\u{80}' => 0xc0..=0xff,
                        _ => c.to_string().as_bytes()[0]..=c.to_string().as_bytes()[0],
                    });
                atoms.extend(encode_atom(ATOM_CHARACTER, leading_bytes));
            }
            _ => atoms.extend(text.bytes().flat_map(|byte| encode_atom(ATOM_BYTE, [byte]))),
        }
    }
    atoms
}

pub(super) fn compile_globs(globs: impl IntoIterator<Item = String>) -> Vec<u32> {
    let compiled = globs.into_iter().map(|glob| compile_glob(&glob)).filter(|atoms| !atoms.is_empty());
    compiled.flat_map(|atoms| [atoms.len() as u32].into_iter().chain(atoms)).chain([0]).collect()
}
