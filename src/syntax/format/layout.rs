//! The style: where each construct may or must break its lines.

use super::pieces::{Break, Group, Pieces, When};
use crate::diagnostic::{OrBug, bug};
use crate::syntax::ast::*;
use crate::syntax::lexer::Token;
use crate::syntax::visit::{self, Visitor};

/// How the parts of a list stand once it is broken.
#[derive(Clone, Copy, PartialEq)]
enum Parts {
    /// As many on each line as fit.
    Filled,
    OneEach,
}

struct Layout<'s> {
    pieces: Pieces<'s>,
    /// Whether this is a type or a subscript, which stays on one line.
    is_tight: bool,
}

pub fn lay_out<'s>(pieces: Pieces<'s>, statements: &[Stmt]) -> Pieces<'s> {
    let mut layout = Layout { pieces, is_tight: false };
    layout.statements(statements, 0, None);
    let end = layout.pieces.0.len() - 1;
    layout.break_before(end, When::Always, None, false);
    for hash in 0..end {
        if layout.pieces[hash].is(&Token::Hash) {
            layout.break_before(layout.pieces.partner(hash + 1) + 1, When::Always, Some(hash), false);
        }
    }
    layout.pieces
}

fn is_scalar(expr: &Expr) -> bool {
    !matches!(expr.kind, ExprKind::List(_) | ExprKind::Tuple(_) | ExprKind::Struct(..) | ExprKind::Call { .. })
}

impl Layout<'_> {
    fn break_before(&mut self, index: usize, when: When, anchor: Option<usize>, deeper: bool) {
        self.pieces[index].line_break = Some(Break { when, anchor, deeper });
    }

    /// The first and last tokens of an expression, without the parentheses around it.
    fn ends(&self, expr: &Expr) -> (usize, usize) {
        let (mut first, mut last) = (self.pieces.first(expr.span), self.pieces.last(expr.span));
        while self.pieces[first].is(&Token::OpenParen) && self.pieces.partner(first) == last {
            (first, last) = (first + 1, last - 1);
        }
        if matches!(expr.kind, ExprKind::Tuple(_)) { (first - 1, last + 1) } else { (first, last) }
    }

    /// The bracket that the last token of `expr` closes.
    fn last_opener(&self, expr: &Expr) -> usize {
        self.pieces.partner(self.ends(expr).1)
    }

    /// Whether the author has ended the line after this bracket, with something between it and its partner.
    fn is_left_open(&self, open: usize) -> bool {
        self.pieces[open + 1].newlines > 0 && self.pieces.partner(open) > open + 1
    }

    /// Puts each statement but the first on a new line. `next` is the index of the first token.
    fn statements(&mut self, statements: &[Stmt], mut next: usize, anchor: Option<usize>) {
        for (number, statement) in statements.iter().enumerate() {
            if number > 0 && !matches!(statement, Stmt::Empty) {
                self.break_before(next, When::Always, anchor, anchor.is_some());
            }
            self.statement(statement);
            if let Stmt::Let { value, .. } = statement {
                self.assigned(value, next);
            }
            next = 1 + match statement {
                Stmt::Let { value, .. } | Stmt::Param { value, .. } => self.pieces.last(value.span) + 1,
                Stmt::Shared(_, ty) => self.pieces.last(ty.span) + 1,
                Stmt::Expr { expr, ended } => self.pieces.last(expr.span) + usize::from(*ended),
                Stmt::Item(item) => self.pieces.last(item.span),
                Stmt::Empty => next,
            };
        }
    }

    /// Lets the lines end inside a pair of brackets. `head` is the first token of what they belong to.
    fn enclose(&mut self, open: usize, when: When, head: usize) {
        let close = self.pieces.partner(open);
        if close == open + 1 {
            return self.break_before(close, When::Never, Some(head), false);
        }
        self.break_before(open + 1, when, Some(head), true);
        self.break_before(close, when, Some(head), false);
    }

    /// The blocks of one construct, which are all on its line or all broken.
    fn blocks(&mut self, blocks: &[&Expr], head: usize) {
        let opens: Vec<usize> = blocks.iter().map(|block| self.last_opener(block)).collect();
        let first = opens.iter().find(|open| self.pieces.partner(**open) > **open + 1).unwrap_or(&opens[0]) + 1;
        let mut is_forced = false;
        for (block, &open) in blocks.iter().zip(&opens) {
            let ExprKind::Block(statements) = &block.kind else { bug!("a body is no block") };
            let has_several = statements.iter().skip(1).any(|it| !matches!(it, Stmt::Empty));
            let stays = self.is_tight && !has_several;
            is_forced |= has_several || self.is_left_open(open) && !stays;
            if open > head {
                self.break_before(open, When::Hanging, Some(head), false);
            }
            self.enclose(open, if stays { When::Never } else { When::With(first) }, head);
            self.statements(statements, open + 1, Some(head));
        }
        let last = self.pieces.partner(opens[opens.len() - 1]);
        self.pieces[first].group = Some(Group { last, is_forced, head: Some(head), hug: None });
    }

    /// A list in brackets. `lasts` has the last token of each part.
    fn list(&mut self, open: usize, lasts: &[usize], parts: Parts, hug: Option<usize>) {
        let (list, close) = (open + 1, self.pieces.partner(open));
        self.enclose(open, When::With(list), open);
        let Some(last) = lasts.last() else { return };
        self.pieces.drop_comma(last + 1);
        self.pieces[close].wants_comma = true;
        let is_forced = !self.pieces[open].is(&Token::OpenParen) && self.is_left_open(open);
        let hug = hug.filter(|_| self.pieces[close].comments.is_empty());
        self.pieces[list].group = Some(Group { last: close, is_forced, head: None, hug });
        let mut previous = list;
        for (before, &last) in lasts.iter().zip(&lasts[1..]) {
            let when = if parts == Parts::Filled { When::Fill { list, previous, last } } else { When::With(list) };
            previous = before + 2;
            self.break_before(previous, when, Some(open), true);
        }
    }

    fn lasts<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<usize> {
        exprs.into_iter().map(|expr| self.pieces.last(expr.span)).collect()
    }

    /// The bracket of the last argument that may end the line of its call, as in `map(a, |x| {`.
    fn hug(&self, args: &[Expr]) -> Option<usize> {
        let mut last = args.last()?;
        if let ExprKind::Closure(closure) = &last.kind {
            last = Some(&closure.body).filter(|body| matches!(body.kind, ExprKind::Block(_) | ExprKind::Match(..)))?;
        }
        let open = match &last.kind {
            ExprKind::Block(_) | ExprKind::Match(..) | ExprKind::Struct(..) => self.last_opener(last),
            ExprKind::List(_) if self.is_left_open(self.last_opener(last)) => self.last_opener(last),
            _ if args.len() == 1 && !is_scalar(last) => self.last_opener(last),
            _ => return None,
        };
        (self.pieces.partner(open) > open + 1).then_some(open)
    }

    /// Spaces the operator between two expressions, which is several tokens if it starts with `>`. Gives its index.
    fn operator(&mut self, left: &Expr, right: &Expr) -> usize {
        let (first, after) = (self.pieces.last(left.span) + 1, self.pieces.first(right.span));
        (first..=after).for_each(|index| self.pieces[index].is_spaced = index == first || index == after);
        first
    }

    fn clause_last(&self, clause: &Clause) -> usize {
        self.pieces.last(match &clause.source {
            Subscript::At(source) => source.span,
            Subscript::Range(range) => range.span,
        })
    }

    /// Lets a line end between the clauses of a loop or a kernel's space. Gives their last token.
    fn clauses(&mut self, clauses: &[Clause], head: usize) -> usize {
        let lasts: Vec<usize> = clauses.iter().map(|clause| self.clause_last(clause)).collect();
        for (before, &last) in lasts.iter().zip(&lasts[1..]) {
            self.break_before(before + 2, When::Overflow { last }, Some(head), true);
        }
        visit::walk_clauses(self, clauses);
        lasts[lasts.len() - 1]
    }

    fn arms(&mut self, open: usize, arms: &[Arm], head: usize) {
        self.break_before(open, When::Hanging, Some(head), false);
        self.enclose(open, When::Always, head);
        for arm in arms {
            if let PatternKind::Or(choices) = &arm.pattern.kind {
                self.choices(choices, self.pieces.first(arm.pattern.span));
            }
            let last = self.pieces.last(arm.body.span);
            let next = self.pieces.drop_comma(last + 1);
            self.pieces[next].wants_comma =
                !matches!(arm.body.kind, ExprKind::Block(_)) || self.ends(&arm.body).1 < last;
            self.break_before(next, When::Always, Some(head), next < self.pieces.partner(open));
        }
    }

    /// The alternatives of a pattern fill their lines.
    fn choices(&mut self, choices: &[Pattern], first: usize) {
        for pair in choices.windows(2) {
            let bar = (self.pieces.last(pair[0].span) + 1..).find(|index| self.pieces[*index].is(&Token::Bar));
            let last = self.pieces.last(pair[1].span);
            self.break_before(bar.or_bug("a pattern has no `|`"), When::Overflow { last }, Some(first), true);
        }
    }

    /// An `if` with all its `else`s.
    fn branches(&mut self, mut expr: &Expr) {
        let (head, mut blocks) = (self.ends(expr).0, Vec::new());
        while let ExprKind::If(test, then, otherwise) = &expr.kind {
            self.exprs([&**test]);
            blocks.push(&**then);
            let Some(otherwise) = otherwise else { return self.blocks(&blocks, head) };
            self.break_before(self.pieces.last(then.span) + 1, When::Never, Some(head), false);
            expr = otherwise;
        }
        blocks.push(expr);
        self.blocks(&blocks, head);
    }

    fn closure(&mut self, closure: &Closure, first: usize) {
        if !closure.params.is_empty() {
            let after = closure.result.as_ref().map(|result| self.pieces.first(result.span) - 1);
            let bar = after.unwrap_or_else(|| self.pieces.first(closure.body.span)) - 1;
            (self.pieces[first + 1].is_spaced, self.pieces[bar].is_spaced) = (false, false);
            self.pieces.drop_comma(bar - 1);
        }
    }

    /// A tuple or a short closure reads better on the line after its `=` than broken.
    fn assigned(&mut self, value: &Expr, head: usize) {
        let moves = match &value.kind {
            ExprKind::Closure(closure) => matches!(closure.body.kind, ExprKind::Call { .. } | ExprKind::Tuple(_)),
            kind => matches!(kind, ExprKind::Tuple(_)),
        };
        let (first, last) = (self.pieces.first(value.span), self.pieces.last(value.span));
        if moves && !self.is_tight {
            self.break_before(first, When::Saving { last }, Some(head), true);
        }
    }

    fn tightly(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.is_tight, true);
        walk(self);
        self.is_tight = outer;
    }

    fn function(&mut self, item: &Item, function: &Function) {
        let name = self.pieces.first(item.name.span);
        let open = (name..).find(|index| self.pieces[*index].is(&Token::OpenParen)).or_bug("a function has no `(`");
        let last = |param: &Param| self.pieces.last(param.default.as_ref().map_or(param.ty.span, |it| it.span));
        self.list(open, &Vec::from_iter(function.params.iter().map(last)), Parts::Filled, None);
        for param in &function.params {
            self.types([&param.ty]);
            self.exprs(&param.default);
        }
        self.types(&function.result);
        if let Some(space) = &function.space {
            let (keyword, last) = (self.pieces.partner(open) + 1, self.clauses(&space.axes, name));
            let when = if space.threads.is_some() { When::Always } else { When::Overflow { last } };
            self.break_before(keyword, when, Some(name), true);
            self.pieces[keyword + 1].is_spaced = true;
            if let Some(threads) = &space.threads {
                let end = self.clauses(threads, name);
                let when = if space.clauses().count() > 2 { When::Always } else { When::Overflow { last: end } };
                self.break_before(last + 1, when, Some(name), true);
                self.pieces[last + 2].is_spaced = true;
            }
        }
        function.body.iter().for_each(|body| self.blocks(&[body], name));
    }

    /// The last token of a variant.
    fn variant(&mut self, variant: &Variant) -> usize {
        let name = self.pieces.first(variant.name.span);
        let Some(close) = self.pieces[name + 1].partner.filter(|close| *close > name) else { return name };
        let lasts: Vec<usize> = variant.fields.iter().map(|(_, ty)| self.pieces.last(ty.span)).collect();
        self.list(name + 1, &lasts, Parts::OneEach, None);
        close
    }
}

impl Visitor for Layout<'_> {
    fn item(&mut self, item: &Item) {
        let (name, last) = (self.pieces.first(item.name.span), self.pieces.last(item.span));
        match &item.kind {
            ItemKind::Function(function) => return self.function(item, function),
            ItemKind::Test(body) => return self.blocks(&[body], name),
            ItemKind::Struct(fields) => {
                let lasts: Vec<usize> = fields.iter().map(|(_, ty)| self.pieces.last(ty.span)).collect();
                self.list(self.pieces.partner(last), &lasts, Parts::OneEach, None);
            }
            ItemKind::Enum(variants) => {
                let lasts: Vec<usize> = variants.iter().map(|variant| self.variant(variant)).collect();
                self.list(self.pieces.partner(last), &lasts, Parts::OneEach, None);
            }
            ItemKind::Impl(members) => {
                self.types(members.first().and_then(|member| member.owner.as_ref()).map(|owner| &owner.ty));
                self.enclose(self.pieces.partner(last), When::Always, name);
                for member in members.iter().rev().skip(1) {
                    self.break_before(self.pieces.last(member.span) + 1, When::Always, Some(name), true);
                }
            }
            ItemKind::Alias(_) | ItemKind::Const(..) | ItemKind::Use { .. } => {}
        }
        visit::walk_item(self, item);
    }

    fn ty(&mut self, ty: &TypeExpr) {
        self.tightly(|layout| visit::walk_type(layout, ty));
    }

    fn range(&mut self, range: &Range) {
        if let Some(step) = &range.step {
            let first = self.pieces.first(step.span);
            self.pieces[first].is_spaced = true;
        }
        self.tightly(|layout| visit::walk_range(layout, range));
    }

    fn expr(&mut self, expr: &Expr) {
        use ExprKind::*;
        let (first, last) = self.ends(expr);
        match &expr.kind {
            Binary(_, left, right) | Compare(_, left, right) | And(left, right) | Or(left, right) => {
                let operator = self.operator(left, right);
                if !self.is_tight {
                    self.break_before(operator, When::Overflow { last }, Some(first), true);
                }
            }
            Assign(_, target, value) => {
                self.operator(target, value);
                self.assigned(value, first);
            }
            Call { args, method, .. } if !self.is_tight => {
                let args = &args[usize::from(*method)..];
                self.list(self.pieces.partner(last), &self.lasts(args), Parts::Filled, self.hug(args));
            }
            // The comma of a tuple of one is not optional.
            Tuple(parts) if parts.len() > 1 && !self.is_tight => {
                self.list(first, &self.lasts(parts), Parts::Filled, None)
            }
            List(parts) if !self.is_tight => {
                let style = if parts.iter().all(is_scalar) { Parts::Filled } else { Parts::OneEach };
                self.list(first, &self.lasts(parts), style, None);
            }
            Struct(_, fields, base) => {
                let lasts = self.lasts(fields.iter().map(|(_, value)| value).chain(base.as_deref()));
                self.list(self.pieces.partner(last), &lasts, Parts::OneEach, None);
                self.pieces[last].wants_comma &= base.is_none();
            }
            Index(base, subscripts) => {
                self.exprs([&**base]);
                return self.tightly(|layout| subscripts.iter().for_each(|subscript| layout.subscript(subscript)));
            }
            Closure(closure) => self.closure(closure, first),
            Match(_, arms) => self.arms(self.pieces.partner(last), arms, first),
            If(..) => return self.branches(expr),
            Block(_) => return self.blocks(&[expr], first),
            Loop(body) => return self.blocks(&[body], first),
            While(head, body) | On(head, body) => {
                self.exprs([&**head]);
                return self.blocks(&[body], first);
            }
            For { clauses, body, .. } => {
                let keyword = (first..).find(|index| self.pieces[*index].is(&Token::For)).or_bug("a loop has no `for`");
                self.clauses(clauses, keyword);
                return self.blocks(&[body], keyword);
            }
            Number(..) | Bool(_) | Str(_) | Path(_) | Tuple(_) | List(_) | Repeat(..) | Neg(_) | Not(_) | Deref(_) => {}
            Borrow { .. } | Cast(..) | Field(..) | Call { .. } | SharedSize(_) | Fits(..) => {}
            Break(_) | Continue | Return(_) => {}
        }
        visit::walk_expr(self, expr);
    }
}
