//! Checks that a kernel's parameters leave space for the hidden parameters. Only the compiler knows their sizes.

use rustc_hash::FxHashSet;

use crate::functions::{Function, UnitStructure, is_call};
use crate::lexer::{Token, TokenKind};

/// `sizeof` is not allowed on these types. An argument of one is a handle.
fn is_opaque_type(word: &str) -> bool {
    word.starts_with("image") && word.ends_with("_t") || ["sampler_t", "pipe", "queue_t"].contains(&word)
}

/// Returns the `typedef` names of opaque types in `tokens`.
pub(crate) fn find_opaque_aliases<'a>(tokens: &[Token<'a>]) -> FxHashSet<&'a str> {
    let mut aliases = FxHashSet::default();
    for start in (0..tokens.len()).filter(|&index| tokens[index].text == "typedef") {
        let words =
            tokens[start..].iter().map(|token| token.text).take_while(|text| ![";", "{"].contains(text));
        if words.clone().any(|word| is_opaque_type(word) || aliases.contains(word)) {
            aliases.extend(words.last());
        }
    }
    aliases
}

/// The tokens of each parameter, without those in brackets.
pub(crate) fn split_parameters<'t, 'a>(
    tokens: &'t [Token<'a>],
    structure: &UnitStructure,
    function: &Function,
) -> Vec<Vec<&'t Token<'a>>> {
    let mut parameters = vec![Vec::new()];
    let mut index = function.token_index + 2;
    while index < structure.find_closing_bracket(function.token_index + 1) {
        let token = &tokens[index];
        match token.text {
            "," => parameters.push(Vec::new()),
            text if is_call(tokens, index) && text.starts_with("__attribute") => {
                index = structure.find_closing_bracket(index + 1)
            }
            _ => parameters.last_mut().expect("the list is never empty").push(token),
        }
        index =
            1 + if ["(", "["].contains(&token.text) { structure.find_closing_bracket(index) } else { index };
    }
    parameters
}

/// For a kernel, returns a declaration that fails to compile if adding the hidden parameters exceeds `max_bytes`. A
/// kernel that already exceeds the limit is left to the driver, since some drivers accept it.
pub(crate) fn make_size_assertion(
    tokens: &[Token],
    structure: &UnitStructure,
    function: &Function,
    opaque_aliases: &FxHashSet<&str>,
    max_bytes: usize,
) -> Option<String> {
    let mut specifiers =
        tokens[..function.token_index].iter().rev().take_while(|token| ![";", "}"].contains(&token.text));
    specifiers.find(|token| ["kernel", "__kernel", "kernel_exec", "__kernel_exec"].contains(&token.text))?;

    let is_handle = |token: &&Token| {
        ["*", "[", "("].contains(&token.text)
            || is_opaque_type(token.text)
            || opaque_aliases.contains(token.text)
    };
    let get_size = |parameter: &Vec<&Token>| match parameter[..] {
        _ if parameter.iter().any(is_handle) => Some("sizeof(__global int *)".to_owned()),
        [_, .., name] if name.kind == TokenKind::Identifier => Some(format!("sizeof({})", name.text)),
        _ => None,
    };
    let sizes = Vec::from_iter(split_parameters(tokens, structure, function).iter().filter_map(get_size));
    (!sizes.is_empty()).then(|| {
        let size = sizes.join(" + ");
        format!(
            "_Static_assert({size} > {max_bytes} || {size} + sizeof(__global int *) + sizeof(uint4) <= {max_bytes}, \
            \"the parameters of `{}` plus Kernscope's two hidden parameters exceed the device's CL_DEVICE_MAX_PARAMETER_SIZE of {max_bytes} bytes\"); ",
            function.name
        )
    })
}
