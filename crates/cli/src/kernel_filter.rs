//! The globs of `--kernel` and `--snapshot`.

use std::str::FromStr;

use kernscope_core::Stages;

/// Spaces are ignored, in globs and in names, since C++ template arguments are written with them and without.
#[derive(Clone, Debug)]
pub struct KernelFilter(Stages);

fn remove_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

impl KernelFilter {
    pub fn into_globs(self) -> Stages {
        self.0
    }

    pub fn matches(&self, kernel: &str) -> bool {
        self.0.matches(&remove_spaces(kernel))
    }
}

impl FromStr for KernelFilter {
    type Err = String;

    /// A comma between brackets is part of a name, as in `bin<int, 2>`.
    fn from_str(list: &str) -> Result<Self, String> {
        let mut depth = 0u32;
        let is_separator = |character: char| {
            match character {
                '<' | '(' | '[' => depth += 1,
                '>' | ')' | ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            character == ',' && depth == 0
        };
        let globs =
            Vec::from_iter(list.split(is_separator).map(remove_spaces).filter(|glob| !glob.is_empty()));

        match globs.last() {
            None => Err("the list is empty; write something like `reduce*,bin<int, 2>`".to_owned()),
            Some(last) if depth > 0 && last.contains(',') => Err(format!(
                "`{last}` has a comma after a bracket that is never closed, so it may be one name or several; close the bracket"
            )),
            Some(_) => Stages::try_from(globs).map(Self).map_err(|error| error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bracketed_commas_and_spaces_do_not_split_a_name() {
        let names = ["bin<int, 2>", "bin<int,2>", "bin<int, 3>", "map<pair<a, b>, 2>", "fill rows", "scan"];
        let select = |list: &str| {
            let filter: KernelFilter = list.parse().unwrap();
            Vec::from_iter((0..names.len()).filter(|&index| filter.matches(names[index])))
        };
        assert_eq!(select("bin<int, 2>"), [0, 1]);
        assert_eq!(select("scan, bin<*,3>,"), [2, 5]);
        assert_eq!(select("map<pair<a,b>, *>,fill rows"), [3, 4]);
        assert_eq!(select("bin<*"), [0, 1, 2]);
        assert!("bin<int, *".parse::<KernelFilter>().unwrap_err().contains("never closed"));
    }
}
