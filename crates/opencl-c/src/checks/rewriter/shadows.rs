//! Keeps and tests the shadows of `uninit`, which say what has been written.

use std::ops::Range;

use super::Rewriter;
use super::objects::Object;
use crate::checks::syntax::{AddressSpace, Node};

impl<'a> Rewriter<'_, 'a> {
    /// Records that `source` is converted to a pointer into `target_space`.
    pub(super) fn record_conversion(&mut self, source: &Node, target_space: Option<AddressSpace>) {
        self.output.facts.may_be_generic |= self.checks.uninit
            && target_space == Some(AddressSpace::Unqualified)
            && matches!(source.get_pointee_space(), Some(AddressSpace::Global | AddressSpace::Local));
    }

    /// Returns the suffix of the functions of `shadows.h` for memory in `space`, if it can have a shadow.
    fn find_space_suffix(&self, space: AddressSpace) -> Option<&'static str> {
        match space {
            _ if !self.checks.uninit => None,
            AddressSpace::Local => Some("local"),
            AddressSpace::Global | AddressSpace::Constant => Some("global"),
            AddressSpace::Unqualified => self.output.facts.may_be_generic.then_some("generic"),
        }
    }

    /// As [`Self::find_space_suffix`], for a pointer into `object`. Of all variables, only local ones have a shadow.
    pub(super) fn find_shadow_suffix(&self, space: AddressSpace, object: &Object) -> Option<&'static str> {
        let lacks_shadow = matches!(object, Object::Known { variable: Some(index), .. }
            if self.tree.variables[*index].space != AddressSpace::Local);
        self.find_space_suffix(space).filter(|_| !lacks_shadow)
    }

    /// Returns the statement for a pointer through which `object` may be written without a trace.
    pub(super) fn generate_shadow_disabling(&self, object: &str, space: AddressSpace) -> String {
        let suffix = self.find_space_suffix(space).filter(|_| space != AddressSpace::Constant);
        suffix.map(|suffix| format!("ks_disable_{suffix}({object});")).unwrap_or_default()
    }

    /// Rewrites a value whose object is not passed on. Writes through it cannot be seen, so its shadow is disabled.
    pub(super) fn rewrite_escaping(&mut self, node: &Node<'a>) -> String {
        let (code, object) = self.rewrite_with_object(node);
        let has_shadow = |&space: &AddressSpace| {
            matches!(object, Object::Known { .. }) && self.find_shadow_suffix(space, &object).is_some()
        };
        let Some(space) = node.get_pointee_space().filter(has_shadow) else { return code };

        let mut setup = String::new();
        let pointer = self.store_value(&code, &mut setup);
        format!("({{ {setup} {} {pointer}; }})", self.generate_shadow_disabling(object.get_code(), space))
    }

    pub(super) fn declare_shadows(&self, variables: Range<usize>) -> String {
        let shadowed = variables.filter(|&index| self.checks.uninit && self.tree.variables[index].has_shadow);
        let declare = |index: usize| {
            format!("KS_DECLARE_SHADOW(ks_shadow_{index}, {})", self.tree.variables[index].name)
        };
        shadowed.map(declare).collect()
    }
}
