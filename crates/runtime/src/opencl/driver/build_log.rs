//! Maps a build log's messages to the user's lines, for compilers that ignore `#line` in diagnostics.

/// The file, if a directive names one, and the line that `#line` gives to the line at `index` of `source`.
fn find_logical_line<'a>(source: &[&'a str], index: usize) -> Option<(Option<&'a str>, usize)> {
    let (directive_index, directive) = source[..index]
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, line)| Some((index, line.strip_prefix("#line ")?)))?;
    let (number, file) =
        directive.split_once(' ').map_or((directive, None), |(number, file)| (number, Some(file)));
    Some((
        file.map(|file| file.trim_matches('"')),
        number.trim().parse::<usize>().ok()? + index - directive_index - 1,
    ))
}

/// `None` unless `message` has a physical line number, which the compiler's `excerpt` of that line confirms.
fn relocate_message(message: &str, excerpt: &str, source: &[&str]) -> Option<String> {
    let (name, rest) = message.split_once(':')?;
    let (number, rest) = rest.split_once(':')?;
    let index = number.parse::<usize>().ok()?.checked_sub(1)?;
    let source_line = source.get(index).map(|line| line.trim()).filter(|line| !line.is_empty())?;
    let (file, line) =
        find_logical_line(source, index).filter(|_| excerpt.trim_end().ends_with(source_line))?;
    Some(format!("{}:{line}:{rest}", file.unwrap_or(name)))
}

pub(super) fn relocate_messages(log: &str, source: &str) -> String {
    let source = Vec::from_iter(source.lines());
    let excerpts = log.lines().skip(1).chain([""]);
    let relocate = |(line, excerpt): (&str, &str)| {
        relocate_message(line, excerpt, &source).unwrap_or_else(|| line.to_owned()) + "\n"
    };
    log.lines().zip(excerpts).map(relocate).collect()
}
