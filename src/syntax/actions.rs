//! The grammar's longer actions.

use super::ast::*;
use super::{Failure, LexError};
use crate::diagnostic::{Span, bug};
use crate::types::arithmetic::Binary;
use std::iter::Peekable;
use std::sync::Arc;
use std::vec::IntoIter;

/// An item's name, generics and kind.
pub type Head = (Name, Vec<Generic>, ItemKind);

fn refusal<'s>(error: LexError, span: Span) -> Failure<'s> {
    Failure::User { error: (error, span.start as usize..span.end as usize) }
}

pub fn attribute<'s>(name: Name, arguments: Option<Vec<Expr>>) -> Result<Attribute, Failure<'s>> {
    let points = match (&*name.text, arguments.as_deref()) {
        ("points", Some([Expr { kind: ExprKind::Number(Number::Int(n @ (1 | 2 | 4 | 8 | 16)), _), .. }])) => {
            Some(*n as usize)
        }
        ("points", _) => return Err(refusal(LexError::BadPoints, name.span)),
        (_, Some(_)) => return Err(refusal(LexError::AttributeArgument { name: name.text }, name.span)),
        (_, None) => None,
    };
    Ok(Attribute { name, points })
}

/// Takes `#[allow]` out of the attributes of what stands at `span`, and notes it in `allowed`.
pub fn without_allow(mut attributes: Vec<Attribute>, span: Span, allowed: &mut Vec<Span>) -> Vec<Attribute> {
    allowed.extend(attributes.extract_if(.., |attribute| &*attribute.name.text == "allow").map(|_| span));
    attributes
}

pub fn allow_only<'s>(attributes: Vec<Attribute>, span: Span, allowed: &mut Vec<Span>) -> Result<(), Failure<'s>> {
    match without_allow(attributes, span, allowed).pop() {
        Some(Attribute { name, .. }) => Err(refusal(LexError::StrayAttribute { name: name.text }, name.span)),
        None => Ok(()),
    }
}

pub fn item(attributes: Vec<Attribute>, (name, generics, kind): Head, span: Span, allowed: &mut Vec<Span>) -> Item {
    Item { name, attributes: without_allow(attributes, span, allowed), generics, kind, owner: None, span }
}

/// Each member gets the generics of the `impl` ahead of its own.
pub fn implementation(generics: Vec<Generic>, ty: TypeExpr, head: Span, members: Vec<Item>) -> Head {
    let owner = Arc::new(Owner { ty, generics: generics.len(), head });
    let adopt = |mut member: Item| {
        member.generics.splice(..0, generics.iter().cloned());
        Arc::new(Item { owner: Some(owner.clone()), ..member })
    };
    (Name { text: "impl".into(), span: head }, vec![], ItemKind::Impl(members.into_iter().map(adopt).collect()))
}

/// `self` or `mut self`, or if it is `borrowed`, `&self` or `&mut self`.
pub fn receiver<'s>(name: Name, borrowed: bool, mutable: bool, span: Span) -> Result<Param, Failure<'s>> {
    if &*name.text != "self" {
        return Err(refusal(LexError::NoParamType { name: name.text }, name.span));
    }
    let mut ty = TypeExpr { kind: TypeKind::Named(Path::bare(Name { text: "Self".into(), span })), span };
    if borrowed {
        ty = TypeExpr { kind: TypeKind::Ref { writable: mutable, target: Box::new(ty) }, span };
    }
    Ok(Param { name, is_const: false, mutable: mutable && !borrowed, ty, default: None })
}

/// The higher binds more tightly.
fn precedence(op: Binary) -> u8 {
    match op {
        Binary::Or => 0,
        Binary::Xor => 1,
        Binary::And => 2,
        Binary::Shl | Binary::Shr => 3,
        Binary::Add | Binary::Sub => 4,
        Binary::Mul | Binary::Div | Binary::Rem => 5,
        _ => bug!("the grammar has an operator with no precedence"),
    }
}

/// Groups operands and the operators between them. Those of one precedence group from the left.
#[inline]
pub fn by_precedence(first: Expr, rest: Vec<(Binary, Expr)>) -> Expr {
    /// It recurses only to a higher precedence.
    fn grouped(mut left: Expr, rest: &mut Peekable<IntoIter<(Binary, Expr)>>, lowest: u8) -> Expr {
        while let Some((op, operand)) = rest.next_if(|(op, _)| precedence(*op) >= lowest) {
            let right = grouped(operand, rest, precedence(op) + 1);
            left = Expr { span: left.span.to(right.span), kind: ExprKind::Binary(op, Box::new(left), Box::new(right)) };
        }
        left
    }
    if rest.is_empty() { first } else { grouped(first, &mut rest.into_iter().peekable(), 0) }
}

/// What follows a `::`.
pub enum Segment {
    Name(Name),
    Generics(Vec<TypeExpr>),
}

/// A path has at most three names: an import, a type, and one of its members.
pub fn path<'s>(first: Name, rest: Vec<Segment>, span: Span) -> Result<Path, Failure<'s>> {
    rest.into_iter().try_fold(Path::bare(first), |path, segment| match segment {
        Segment::Generics(generics) if path.generics.is_empty() => Ok(Path { generics, ..path }),
        Segment::Name(name) if path.prefix.as_ref().is_none_or(|prefix| prefix.prefix.is_none()) => {
            Ok(Path { prefix: Some(Arc::new(path)), name, generics: vec![] })
        }
        _ => Err(refusal(LexError::LongPath, span)),
    })
}
