//! Takes a shell line apart into all that it would run, read and write.

mod parser;
mod word;

use brush_parser::ast::{
    AndOr, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    CompoundListItem, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, RedirectList,
};

use super::programs::{program_name, program_starts};
pub use word::Word;

const DEEPEST_NESTING: usize = 4;

#[derive(Debug)]
pub enum Operation {
    /// Any assignments before it count as its first words.
    Run(Vec<Word>),
    Read(Word),
    Write(Word),
}

#[derive(Debug, Default)]
pub struct Line {
    /// In the order in which they are written.
    pub steps: Vec<Operation>,
    /// It can do things that are not among the steps, such as set a variable or loop.
    pub is_obscure: bool,
    /// Some of it could not be parsed, so even a command may be missing.
    pub is_partial: bool,
    /// Nothing after its first command runs unless that succeeds, in the same shell.
    pub hangs_on_first: bool,
    depth: usize,
}

impl Line {
    pub fn parse(text: &str) -> Self {
        // Where bash and the parser might disagree about what a blank is.
        let is_odd =
            |c: char| (c.is_control() || c.is_whitespace()) && !matches!(c, ' ' | '\t' | '\n');
        let mut line = Self { is_obscure: text.contains(is_odd), ..Self::default() };
        line.program(text);
        line.is_obscure |= line.is_partial;
        line
    }

    fn program(&mut self, text: &str) {
        let Some(program) = (self.depth < DEEPEST_NESTING).then(|| parser::program(text)).flatten()
        else {
            return self.is_partial = true;
        };
        // bash joins such lines before it looks for the end of a here-document.
        self.is_obscure |= text.contains("<<") && text.contains("\\\n");
        if self.depth == 0
            && let [CompoundList(items)] = &program.complete_commands[..]
            && let [CompoundListItem(chain, _)] = &items[..]
        {
            let is_plain = !chain.first.bang && matches!(chain.first.seq[..], [Command::Simple(_)]);
            self.hangs_on_first =
                is_plain && chain.additional.iter().all(|next| matches!(next, AndOr::And(_)));
        }
        self.depth += 1;
        for list in &program.complete_commands {
            self.list(list);
        }
        self.depth -= 1;
    }

    fn list(&mut self, list: &CompoundList) {
        let pipelines = list.0.iter().flat_map(|item| item.0.iter());
        for command in pipelines.flat_map(|(_, pipeline)| &pipeline.seq) {
            self.command(command);
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => {
                let mut words = self.items(simple.prefix.iter().flat_map(|prefix| &prefix.0));
                words.extend(simple.word_or_name.iter().map(|name| self.word(&name.value)));
                words.extend(self.items(simple.suffix.iter().flat_map(|suffix| &suffix.0)));
                self.run(words);
            }
            Command::Compound(compound, redirects) => self.compound(compound, redirects),
            Command::Function(function) => {
                self.is_obscure = true;
                self.compound(&function.body.0, &function.body.1);
            }
            Command::ExtendedTest(test, redirects) => {
                self.redirects(redirects);
                self.pass_over(&test.to_string());
            }
        }
    }

    /// What another shell is given to run is looked at too, for the deny rules.
    fn run(&mut self, words: Vec<Word>) {
        for at in program_starts(&words) {
            let arguments = || words[at + 1..].iter().map(Word::literal);
            let is_option = |word: &Option<&str>| word.is_some_and(|word| word.starts_with('-'));
            let has_script = arguments()
                .flatten()
                .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'));
            let script: Option<Vec<&str>> = match words[at].literal().map(program_name) {
                None => None,
                Some("eval" | "trap") => arguments().collect(),
                Some("bash" | "sh" | "zsh" | "dash") if has_script => {
                    arguments().filter(|word| !is_option(word)).collect()
                }
                // It runs its input.
                Some("bash" | "sh" | "zsh" | "dash")
                    if arguments().all(|word| is_option(&word)) =>
                {
                    None
                }
                Some(_) => continue,
            };
            match script {
                Some(script) => self.program(&script.join(if has_script { "\n" } else { " " })),
                None => self.is_partial = true,
            }
        }
        if !words.is_empty() {
            self.steps.push(Operation::Run(words));
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, redirects: &Option<RedirectList>) {
        use CompoundCommand::*;
        self.redirects(redirects);
        self.is_obscure |= !matches!(compound, BraceGroup(_) | Subshell(_) | IfClause(_));
        match compound {
            BraceGroup(group) => self.list(&group.list),
            Subshell(subshell) => self.list(&subshell.list),
            IfClause(clause) => {
                let others = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                for list in [&clause.condition, &clause.then].into_iter().chain(others) {
                    self.list(list);
                }
            }
            WhileClause(clause) | UntilClause(clause) => {
                for list in [&clause.0, &clause.1.list] {
                    self.list(list);
                }
            }
            ForClause(clause) => {
                for value in clause.values.iter().flatten() {
                    self.word(&value.value);
                }
                self.list(&clause.body.list);
            }
            CaseClause(clause) => {
                let words =
                    clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value]);
                for word in words {
                    self.word(&word.value);
                }
                for list in clause.cases.iter().flat_map(|case| &case.cmd) {
                    self.list(list);
                }
            }
            Coprocess(coprocess) => self.command(&coprocess.body),
            Arithmetic(arithmetic) => self.pass_over(&arithmetic.expr.value),
            ArithmeticForClause(clause) => {
                for part in
                    [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten()
                {
                    self.pass_over(&part.value);
                }
                self.list(&clause.body.list);
            }
        }
    }

    /// For what is not looked into.
    fn pass_over(&mut self, text: &str) {
        self.is_obscure = true;
        self.is_partial |= text.contains('`') || text.replace("$((", "").contains("$(");
    }

    fn items<'a>(&mut self, items: impl Iterator<Item = &'a Item>) -> Vec<Word> {
        items.filter_map(|item| self.item(item)).collect()
    }

    fn item(&mut self, item: &Item) -> Option<Word> {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect),
            Item::Word(word) => return Some(self.word(&word.value)),
            Item::AssignmentWord(assignment, word) => {
                // A subscript is arithmetic, which can run commands.
                self.is_obscure |=
                    word.value.split('=').next().is_some_and(|name| name.contains('['))
                        || word.value.contains("=(");
                return Some(match self.word(&word.value) {
                    Word::Unknown => {
                        self.is_obscure = true;
                        Word::Literal(format!("{}=", assignment.name))
                    }
                    known => known,
                });
            }
            Item::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list);
                return Some(Word::Unknown);
            }
        }
        None
    }

    fn redirects(&mut self, redirects: &Option<RedirectList>) {
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect);
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        let step = match redirect {
            IoRedirect::File(_, kind, IoFileRedirectTarget::Filename(name)) => match kind {
                IoFileRedirectKind::Read => Operation::Read(self.word(&name.value)),
                _ => Operation::Write(self.word(&name.value)),
            },
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(target)) => {
                match self.word(&target.value) {
                    Word::Literal(number)
                        if number == "-"
                            || number.parse::<u8>().is_ok_and(|_| !number.starts_with('+')) =>
                    {
                        return;
                    }
                    name => Operation::Write(name),
                }
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                return self.list(&subshell.list);
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => return,
            IoRedirect::OutputAndError(name, _) => Operation::Write(self.word(&name.value)),
            IoRedirect::HereString(_, text) => return drop(self.word(&text.value)),
            IoRedirect::HereDocument(_, document) => {
                self.is_obscure |= document.here_end.value.contains(['$', '`']);
                if document.requires_expansion && document.doc.value.contains(['$', '`']) {
                    self.pass_over(&document.doc.value);
                }
                return;
            }
        };
        self.steps.push(step);
    }
}
