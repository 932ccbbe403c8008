//! The build options that concern the preprocessor.

use crate::standard_macros::is_standard_constant;

/// The options that let the compiler assume that no value is a NaN or an infinity.
const FINITE_MATH_OPTIONS: [&str; 4] =
    ["-cl-fast-relaxed-math", "-cl-finite-math-only", "-ffast-math", "-ffinite-math-only"];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Options {
    /// `-D`, `-U` and `-include`, as the equivalent directives.
    pub directives: String,
    /// The name, with any parameters, and the body of each `-D` in `directives`.
    pub definitions: Vec<(String, String)>,
    /// The names of the macros whose `-D` is in `driver_options`.
    pub driver_macro_names: Vec<String>,
    pub include_directories: Vec<String>,
    /// The remaining options, which are passed to the driver.
    pub driver_options: String,
    /// Whether a driver may reject an option that the pass consumes, or an option may turn a warning into an error.
    pub needs_validation: bool,
}

/// Who parses an option that contains an [ambiguous character](is_ambiguous_character).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AmbiguousOptionParser {
    Pass,
    Driver,
}

/// Drivers disagree on escapes, and on whether whitespace other than a space separates options.
pub(crate) fn is_ambiguous_character(character: char) -> bool {
    character == '\\' || character.is_ascii_whitespace() && character != ' '
}

pub(crate) fn assumes_finite_math(options: &str) -> bool {
    options.split_whitespace().any(|option| FINITE_MATH_OPTIONS.contains(&option))
}

/// Splits `options` at whitespace outside double quotes. Returns each option verbatim, and as drivers parse it: with
/// unescaped quotes removed.
fn split_options(options: &str, parser: AmbiguousOptionParser) -> impl Iterator<Item = (&str, String)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_separator = move |c: char| {
        let is_unescaped = !std::mem::replace(&mut is_escaped, false);
        is_escaped = is_unescaped && c == '\\';
        is_quoted ^= is_unescaped && c == '"';
        is_unescaped
            && !is_quoted
            && (c == ' ' || c.is_ascii_whitespace() && parser == AmbiguousOptionParser::Pass)
    };
    let unquote = |word: &str| {
        let pieces: Vec<_> =
            word.split("\\\"").map(|piece| piece.replace('"', "").replace("\\ ", " ")).collect();
        pieces.join("\"")
    };
    options.split(is_separator).filter(|word| !word.is_empty()).map(move |word| (word, unquote(word)))
}

impl Options {
    pub fn parse(text: &str, parser: AmbiguousOptionParser) -> Self {
        let needs_validation =
            !text.is_ascii() || text.contains(['"', '\'']) || text.contains(is_ambiguous_character);
        let mut options = Self { needs_validation, ..Self::default() };
        let mut words = split_options(text, parser);
        while let Some((verbatim, word)) = words.next() {
            let Some(flag) = ["-D", "-U", "-I", "-include"].into_iter().find(|flag| word.starts_with(flag))
            else {
                options.needs_validation |= !word.starts_with("-cl-") && !["-w", "-g"].contains(&&*word);
                options.driver_options += &format!(" {verbatim}");
                continue;
            };
            let (verbatim, value) = if word == flag {
                let (verbatim_value, value) = words.next().unwrap_or_default();
                (format!("{verbatim} {verbatim_value}"), value)
            } else {
                (verbatim.to_owned(), word[flag.len()..].to_owned())
            };

            options.needs_validation |=
                value.is_empty() || value.starts_with('-') || !["-D", "-I"].contains(&flag);
            let is_left_to_driver =
                parser == AmbiguousOptionParser::Driver && verbatim.contains(is_ambiguous_character);
            match flag {
                "-D" => options.add_definition(&value, &verbatim, is_left_to_driver),
                "-U" => options.directives += &format!("#undef {value}\n"),
                "-I" => options.include_directories.push(value),
                _ => options.directives += &format!("#include \"{value}\"\n"),
            }
        }
        options
    }

    fn add_definition(&mut self, definition: &str, verbatim: &str, is_left_to_driver: bool) {
        let (name, body) = definition.split_once('=').unwrap_or((definition, "1"));
        // Most drivers read their own header after the options, so its definition replaces this one.
        if is_left_to_driver || is_standard_constant(name) {
            self.driver_macro_names.push(name.to_owned());
            self.driver_options += &format!(" {verbatim}");
            return;
        }

        // The comment keeps a backslash at the end of `body` from splicing the next directive.
        self.directives += &format!("#define {name} {body} /**/\n");
        self.definitions.retain(|definition| definition.0 != name);
        self.definitions.push((name.to_owned(), body.to_owned()));
    }
}
