//! Follows each pointer to the object that it was derived from.

use super::{Rewriter, replace_children};
use crate::checks::syntax::{AddressSpace, Node, NodeKind, Type};

#[derive(Clone)]
pub(super) enum Object<'a> {
    Unknown,
    /// A null pointer is outside every object, so it may keep any.
    Null,
    Known {
        /// A `ks_object`, which is valid once the pointer has been evaluated.
        code: String,
        name: &'a str,
        /// Set if the object is that variable itself.
        variable: Option<usize>,
    },
}

impl<'a> Object<'a> {
    pub fn get_code(&self) -> &str {
        match self {
            Self::Unknown => "KS_UNKNOWN_OBJECT",
            Self::Null => "KS_EMPTY_OBJECT",
            Self::Known { code, .. } => code,
        }
    }

    pub fn get_name(&self) -> Option<&'a str> {
        if let Self::Known { name, .. } = self
            && !name.is_empty()
        {
            Some(name)
        } else {
            None
        }
    }
}

impl<'a> Rewriter<'_, 'a> {
    /// The object that the variable itself is.
    pub(super) fn get_variable_object(&self, index: usize) -> Object<'a> {
        let variable = &self.tree.variables[index];
        if !variable.has_known_size {
            return Object::Unknown;
        }
        let name = variable.name;
        let mut code = format!("ks_make_object(KS_ADDRESS(&{name}), sizeof({name}))");
        if self.checks.uninit && variable.has_shadow {
            code = format!("ks_attach_local_shadow({code}, ks_shadow_{index})");
        } else if self.checks.uninit && variable.space == AddressSpace::Local {
            code = format!("ks_make_untracked({code})");
        }
        Object::Known { code, name, variable: Some(index) }
    }

    /// The object that `node` points into, if `node` is a tracked pointer variable.
    fn find_tracked_object(&self, node: &Node) -> Option<Object<'a>> {
        let index = node.get_variable()?;
        let variable = &self.tree.variables[index];
        let code = format!("ks_object_{index}");
        variable.is_tracked_pointer.then_some(Object::Known { code, name: variable.name, variable: None })
    }

    pub(super) fn may_be_unknown(&self, object: &Object) -> bool {
        match object {
            Object::Known { variable, .. } => variable.is_none() && self.output.facts.may_lack_object,
            _ => matches!(object, Object::Unknown),
        }
    }

    /// Returns the code of `object`, for a variable or a parameter.
    pub(super) fn pass_object(&mut self, object: &Object) -> String {
        self.output.facts.may_lack_object |= !self.checks.is_empty() && matches!(object, Object::Unknown);
        object.get_code().to_owned()
    }

    /// Returns code that evaluates the pointer `node` for a pointer of `target_type`, and stores its object in
    /// `destination`.
    fn bind_object(
        &mut self,
        node: &Node<'a>,
        target_type: &Type,
        destination: &str,
    ) -> (String, Option<&'a str>) {
        self.record_conversion(node, target_type.get_pointee_space());
        let (code, object) = self.rewrite_with_object(node);
        if matches!(object, Object::Null) {
            return (code, None);
        }
        let mut setup = String::new();
        let pointer = self.store_value(&code, &mut setup);
        (
            format!("({{ {setup} {destination} = {}; {pointer}; }})", self.pass_object(&object)),
            object.get_name(),
        )
    }

    pub(super) fn rewrite_initializer(&mut self, value: &Node<'a>, index: usize) -> String {
        let variable = &self.tree.variables[index];
        match variable.is_tracked_pointer {
            true => self.bind_object(value, &variable.value_type, &format!("ks_object_{index}")).0,
            false => self.rewrite_escaping(value),
        }
    }

    /// Rewrites `node` if it is a pointer whose object can be derived from its operands.
    pub(super) fn rewrite_pointer(&mut self, node: &Node<'a>) -> Option<(String, Object<'a>)> {
        if matches!(node.value_type, Type::Array(..)) {
            let lvalue = self.rewrite_lvalue(node, None);
            return Some((lvalue.code, lvalue.object));
        }
        if !node.value_type.is_pointer() {
            return None;
        }
        let children = &node.children;
        match node.kind {
            NodeKind::Variable(_) => {
                self.find_tracked_object(node).map(|object| (self.rewrite_children(node), object))
            }
            NodeKind::AddressOf => {
                let lvalue = self.rewrite_lvalue(&children[0], None);
                Some((replace_children(node, [lvalue.code]), lvalue.object))
            }
            NodeKind::Parentheses
            | NodeKind::Cast
            | NodeKind::Binary(_)
            | NodeKind::Call("to_global" | "to_local" | "to_private") => {
                let source_index = children.iter().rposition(Node::is_pointer_or_array)?;
                self.record_conversion(&children[source_index], node.get_pointee_space());
                let (codes, mut objects): (Vec<_>, Vec<_>) =
                    children.iter().map(|child| self.rewrite_with_object(child)).unzip();
                Some((replace_children(node, codes), objects.swap_remove(source_index)))
            }
            NodeKind::Conditional => {
                let code = self.allocate_name("object");
                self.prologue += &format!("ks_object {code} = KS_EMPTY_OBJECT;");
                let condition = self.rewrite(&children[0]);
                let (consequent, first_name) = self.bind_object(&children[1], &node.value_type, &code);
                let (alternative, second_name) = self.bind_object(&children[2], &node.value_type, &code);
                let name = match (first_name, second_name) {
                    (Some(first), Some(second)) if first != second => "",
                    _ => first_name.or(second_name).unwrap_or_default(),
                };
                Some((
                    replace_children(node, [condition, consequent, alternative]),
                    Object::Known { code, name, variable: None },
                ))
            }
            NodeKind::Assignment("=") => {
                let object = self.find_tracked_object(&children[0])?;
                let codes = [
                    self.rewrite(&children[0]),
                    self.bind_object(&children[1], &node.value_type, object.get_code()).0,
                ];
                Some((replace_children(node, codes), object))
            }
            NodeKind::Assignment(_) | NodeKind::Increment { .. } => {
                self.find_tracked_object(&children[0]).map(|object| (self.rewrite_children(node), object))
            }
            _ => None,
        }
    }
}
