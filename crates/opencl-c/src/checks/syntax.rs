//! The syntax tree of the checks. Its types have only the distinctions that select a check: the generated code leaves
//! sizes and conversions to the driver's compiler.

use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum AddressSpace {
    /// Private, or generic where the language has that.
    #[default]
    Unqualified,
    Global,
    Local,
    Constant,
}

/// The element kind of a scalar or a vector. An arithmetic operator's result has the greater kind of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NumberKind {
    Integer,
    Unknown,
    Float,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Number(NumberKind),
    Pointer(Rc<Type>, AddressSpace),
    Array(Rc<Type>, Option<i64>),
    /// A struct or a union, by its index in the parser's table.
    Record(usize),
    /// `void`, or a handle such as an image or an event.
    Opaque,
}

impl Type {
    pub const INTEGER: Self = Self::Number(NumberKind::Integer);
    pub const UNKNOWN: Self = Self::Number(NumberKind::Unknown);

    pub fn is_pointer(&self) -> bool {
        matches!(self, Self::Pointer(..))
    }

    /// The address space that a pointer refers to.
    pub fn get_pointee_space(&self) -> Option<AddressSpace> {
        if let Self::Pointer(_, space) = self { Some(*space) } else { None }
    }

    pub fn may_be_float(&self) -> bool {
        matches!(self, Self::Number(NumberKind::Float | NumberKind::Unknown))
    }
}

pub(super) struct Variable<'a> {
    pub name: &'a str,
    pub value_type: Type,
    pub space: AddressSpace,
    /// Whether it is a pointer that changes only by assignment to its name, so a second variable can hold its object.
    pub is_tracked_pointer: bool,
    pub has_known_size: bool,
    /// Whether it is local memory with one bit for each byte that has been written.
    pub has_shadow: bool,
    pub is_constant: bool,
    pub value: Option<i64>,
    /// Whether it is a scalar integer of at least 32 bits that is not volatile.
    pub is_wide_integer: bool,
    /// The number of expressions that change it. `usize::MAX` if its address is taken.
    pub assignment_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NodeKind<'a> {
    Variable(usize),
    Parentheses,
    /// `children` has the pointer or array first, even in `index[array]`.
    Subscript,
    Dereference,
    Member,
    Arrow,
    /// Components of a vector, by name or by subscript.
    Component,
    AddressOf,
    Cast,
    Negation,
    Binary(&'a str),
    Conditional,
    Assignment(&'a str),
    Increment {
        operator: &'a str,
        is_prefix: bool,
    },
    Call(&'a str),
    /// The initializer of a pointer variable.
    Initializer(usize),
    /// A value that is returned or put in an aggregate.
    Escape,
    /// The `;` that ends the declaration of a variable with a shadow.
    ShadowDeclaration {
        first_variable: usize,
        end_variable: usize,
    },
    Other,
}

pub(super) struct Node<'a> {
    pub kind: NodeKind<'a>,
    pub tokens: Range<usize>,
    pub children: Vec<Node<'a>>,
    pub value_type: Type,
    /// Where an lvalue is stored.
    pub space: AddressSpace,
    pub is_constant: bool,
    /// The value of a simple integer constant expression.
    pub value: Option<i64>,
    pub height: usize,
}

impl<'a> Node<'a> {
    pub fn strip_parentheses(&self) -> &Self {
        if self.kind == NodeKind::Parentheses { self.children[0].strip_parentheses() } else { self }
    }

    /// The type and address space of what a pointer or an array refers to.
    pub fn get_pointee(&self) -> Option<(Type, AddressSpace)> {
        match &self.value_type {
            Type::Pointer(pointee, space) => Some((Type::clone(pointee), *space)),
            Type::Array(element, _) => Some((Type::clone(element), self.space)),
            _ => None,
        }
    }

    pub fn get_pointee_space(&self) -> Option<AddressSpace> {
        self.get_pointee().map(|(_, space)| space)
    }

    pub fn get_variable(&self) -> Option<usize> {
        if let NodeKind::Variable(index) = self.strip_parentheses().kind { Some(index) } else { None }
    }

    pub fn is_pointer_or_array(&self) -> bool {
        matches!(self.value_type, Type::Pointer(..) | Type::Array(..))
    }
}

/// A `for` statement, by the indices of its tokens.
pub(super) struct ForLoop {
    pub condition_start: usize,
    pub step_start: usize,
    pub body: Range<usize>,
}

/// A prototype or a definition.
pub(super) struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    /// The index of each parameter's variable.
    pub parameters: Vec<usize>,
    /// The index of the `)` after the parameters.
    pub parameters_end: usize,
    pub body_variables: Range<usize>,
    pub body: Option<Node<'a>>,
    pub for_loops: Vec<ForLoop>,
    /// Whether the body has a label, which may be that of a `case`.
    pub has_label: bool,
}

#[derive(Default)]
pub(super) struct SyntaxTree<'a> {
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}
