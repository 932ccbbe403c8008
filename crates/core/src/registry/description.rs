//! Parses a site's description: its function, file, line and arguments, each on a line.

use crate::layout::{ARGUMENT_SEPARATOR, MAX_VALUES, SHAPE_VALUES_SHIFT};
use crate::{Site, SiteKind};

/// Splits `arguments` at commas outside brackets and quotes, and with `has_templates`, outside `<...>` too.
fn split_arguments(arguments: &str, has_templates: bool) -> Vec<&str> {
    let (mut depth, mut quote, mut previous, mut is_escaped) = (0u32, None, ' ', false);
    let is_separator = |c: char| {
        match (quote, c) {
            (Some(_), _) if is_escaped => {}
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            // After a digit, an apostrophe is a digit separator.
            (None, '"' | '\'') if c == '"' || !previous.is_ascii_hexdigit() => quote = Some(c),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, '<') if has_templates && (previous.is_alphanumeric() || previous == '_') => depth += 1,
            (None, '>') if has_templates && !"- ".contains(previous) => depth = depth.saturating_sub(1),
            _ => {}
        }
        (previous, is_escaped) = (c, c == '\\' && !is_escaped);
        c == ',' && depth == 0 && quote.is_none()
    };
    arguments.split(is_separator).map(str::trim).collect()
}

/// The site with this `shape` word and `description`. `None` if either is invalid.
pub fn parse_site_description(shape: u32, description: &str) -> Option<Site> {
    let kind = SiteKind::from_shape(shape)?.1;
    let value_count =
        Some(shape >> SHAPE_VALUES_SHIFT & 0xff).filter(|&values| values <= MAX_VALUES)? as usize;
    let mut lines = description.splitn(4, '\n');
    let (function, file, line) = (lines.next()?, lines.next()?, lines.next()?.parse().ok()?);
    let (text, leading_count) = (lines.next()?, 1 + usize::from(kind.has_stage()));
    let separator = char::from(ARGUMENT_SEPARATOR as u8);
    let arguments = match split_arguments(text, false) {
        _ if text.contains(separator) => text.split(separator).collect(),
        arguments if arguments.len() > leading_count + value_count => split_arguments(text, true),
        arguments => arguments,
    };
    // A long description is truncated, so an argument may be missing.
    let get_field_name = |index: usize| {
        arguments.get(leading_count + index).map_or(format!("value {}", index + 1), |&text| text.to_owned())
    };
    Some(Site {
        kind,
        name: if kind.has_stage() { arguments[0].replace(' ', "") } else { arguments[0].to_owned() },
        fields: (0..value_count).map(get_field_name).collect(),
        file: file.to_owned(),
        line,
        function: Some(function.to_owned()).filter(|name| !name.is_empty()),
        ..Site::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_named_as_written() {
        let shape = SiteKind::Check as u32 | 4 << SHAPE_VALUES_SHIFT;
        let text = "f\na.cu\n7\ni < n, max(a, b), ',', pair<int, int>(p->x, 1'000).first, i >> 1";
        let site = parse_site_description(shape, text).unwrap();
        assert_eq!((site.name.as_str(), site.line, site.function.as_deref()), ("i < n", 7, Some("f")));
        assert_eq!(site.fields, ["max(a, b)", "','", "pair<int, int>(p->x, 1'000).first", "i >> 1"]);
    }
}
