//! The integer arithmetic of `#if`.

use crate::lexer::{Token, TokenKind};

pub(super) const MAX_NESTING: usize = 256;

/// `value` is `None` if only the driver can compute it: after a division by zero, or if it depends on the width of
/// `intmax_t`, which Clang makes 128 bits in OpenCL C.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub value: Option<i64>,
    is_unsigned: bool,
}

impl Number {
    fn new(value: Option<i64>, is_unsigned: bool) -> Self {
        Self { value: value.filter(|&value| !is_unsigned || value >= 0), is_unsigned }
    }

    fn from_signed(value: Option<i64>) -> Self {
        Self::new(value, false)
    }

    fn parse(text: &str) -> Option<Self> {
        let (digits, suffix) = text.split_at(text.trim_end_matches(['u', 'U', 'l', 'L']).len());
        let length_suffix =
            suffix.strip_prefix(['u', 'U']).or(suffix.strip_suffix(['u', 'U'])).unwrap_or(suffix);
        let (digits, radix) = [("0x", 16), ("0X", 16), ("0b", 2), ("0B", 2)]
            .into_iter()
            .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)))
            .unwrap_or((digits, if digits.starts_with('0') { 8 } else { 10 }));
        let value = u64::from_str_radix(digits, radix).ok()?;
        ["", "l", "L", "ll", "LL"]
            .contains(&length_suffix)
            .then(|| Self::new(value.try_into().ok(), length_suffix != suffix))
    }

    fn parse_character(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [_, byte, _] if byte.is_ascii() => Some(Self::from_signed(Some((*byte).into()))),
            _ => None,
        }
    }

    fn apply_operator(self, operator: &str, right: Self) -> Self {
        let is_unsigned = match operator {
            "&&" | "||" => false,
            "<<" | ">>" => self.is_unsigned,
            _ => self.is_unsigned || right.is_unsigned,
        };
        let compute_value = || {
            let left = Self::new(self.value, is_unsigned).value?;
            let right = Self::new(right.value, is_unsigned).value?;
            let shift_count = (0..63).contains(&right).then_some(right);
            Some(match operator {
                "*" => left.checked_mul(right)?,
                "/" => left.checked_div(right)?,
                "%" => left.checked_rem(right)?,
                "+" => left.checked_add(right)?,
                "-" => left.checked_sub(right)?,
                "<<" => left.checked_mul(1 << shift_count?)?,
                ">>" => left >> shift_count?,
                "&" => left & right,
                "^" => left ^ right,
                "|" => left | right,
                "<" => (left < right).into(),
                ">" => (left > right).into(),
                "<=" => (left <= right).into(),
                ">=" => (left >= right).into(),
                "==" => (left == right).into(),
                "!=" => (left != right).into(),
                _ => (right != 0).into(),
            })
        };
        match (operator, self.value) {
            ("&&", Some(0)) => Self::from_signed(Some(0)),
            ("||", Some(left)) if left != 0 => Self::from_signed(Some(1)),
            ("<" | ">" | "<=" | ">=" | "==" | "!=", _) => Self::from_signed(compute_value()),
            _ => Self::new(compute_value(), is_unsigned),
        }
    }
}

/// Lowest precedence first.
const OPERATORS: [&[&str]; 11] = [
    &["?"],
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub(super) struct Parser<'t, 'a> {
    pub tokens: &'t [Token<'a>],
    pub nesting: usize,
}

impl Parser<'_, '_> {
    fn consume_token(&mut self, text: &str) -> Option<()> {
        self.tokens = self.tokens.split_first().filter(|(first, _)| first.text == text)?.1;
        Some(())
    }

    /// Parses an expression whose operators bind at least as tightly as `OPERATORS[min_precedence]`.
    pub fn parse_expression(&mut self, min_precedence: usize) -> Option<Number> {
        self.nesting = Some(self.nesting + 1).filter(|&nesting| nesting <= MAX_NESTING)?;
        let mut left = self.parse_operand()?;
        while let Some(next) = self.tokens.first()
            && let Some(level) = OPERATORS
                .iter()
                .position(|level| level.contains(&next.text))
                .filter(|&level| level >= min_precedence)
        {
            self.tokens = &self.tokens[1..];
            left = if next.text == "?" {
                let (if_true, (), if_false) =
                    (self.parse_expression(0)?, self.consume_token(":")?, self.parse_expression(0)?);
                Number::new(
                    left.value.and_then(|value| if value != 0 { if_true.value } else { if_false.value }),
                    if_true.is_unsigned || if_false.is_unsigned,
                )
            } else {
                left.apply_operator(next.text, self.parse_expression(level + 1)?)
            };
        }
        self.nesting -= 1;
        Some(left)
    }

    fn parse_operand(&mut self) -> Option<Number> {
        let first = self.tokens.split_off_first()?;
        match (first.kind, first.text) {
            (TokenKind::Number, text) => Number::parse(text),
            (TokenKind::Character, text) => Number::parse_character(text),
            (TokenKind::Identifier, _) => {
                if self.consume_token("(").is_some() {
                    self.tokens = &self.tokens[self.tokens.iter().position(|token| token.text == ")")? + 1..];
                }
                Some(Number::from_signed(Some(0)))
            }
            (_, "(") => self.parse_expression(0).filter(|_| self.consume_token(")").is_some()),
            (_, "+" | "-" | "~" | "!") => {
                let operand = self.parse_expression(OPERATORS.len())?;
                Some(match first.text {
                    "-" => Number::new(operand.value.and_then(i64::checked_neg), operand.is_unsigned),
                    "~" => Number::new(operand.value.map(|value| !value), operand.is_unsigned),
                    "!" => Number::from_signed(operand.value.map(|value| (value == 0).into())),
                    _ => operand,
                })
            }
            _ => None,
        }
    }
}
