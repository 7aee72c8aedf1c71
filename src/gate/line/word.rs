//! What a word of a shell line stands for, as far as that is known before it runs.

use brush_parser::word::{Parameter, ParameterExpr, TildeExpr, WordPiece, WordPieceWithSource};

use super::{Line, parser};

#[derive(Clone, Debug, PartialEq)]
pub enum Word {
    Literal(String),
    /// With `*` or `?` in it.
    Glob(String),
    /// Its value is known only once the line runs.
    Unknown,
}

impl Word {
    pub fn literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }
}

impl Line {
    pub(super) fn word(&mut self, written: &str) -> Word {
        let mut word = Word::Literal(String::new());
        match parser::word(written) {
            Some(pieces) => self.pieces(&pieces, false, &mut word),
            None => {
                self.is_partial = true;
                word = Word::Unknown;
            }
        }
        word
    }

    fn pieces(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool, word: &mut Word) {
        for (at, WordPieceWithSource { piece, .. }) in pieces.iter().enumerate() {
            let text = match piece {
                // What the parser has left as text but bash would expand.
                WordPiece::Text(text)
                    if text.contains('`')
                        || ["$(", "${", "$["].iter().any(|opener| text.contains(opener)) =>
                {
                    self.is_partial = true;
                    None
                }
                WordPiece::Text(text) if is_quoted => Some(text.clone()),
                WordPiece::Text(text)
                    if text.replace("{}", "").trim_end_matches('$').contains(['{', '[', '$'])
                        && text != "["
                        || text.starts_with('~')
                        || (text.ends_with('$') && at + 1 < pieces.len())
                        || text.contains("=~") =>
                {
                    None
                }
                WordPiece::Text(text) => {
                    if let Word::Literal(so_far) = word
                        && text.contains(['*', '?'])
                    {
                        *word = Word::Glob(std::mem::take(so_far));
                    }
                    Some(text.clone())
                }
                WordPiece::SingleQuotedText(text) => Some(text.clone()),
                WordPiece::EscapeSequence(escape) => {
                    Some(escape.chars().skip(1).filter(|&c| c != '\n').collect())
                }
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(inner, true, word);
                    continue;
                }
                WordPiece::TildeExpansion(TildeExpr::Home) => std::env::var("HOME").ok(),
                WordPiece::CommandSubstitution(inner)
                | WordPiece::BackquotedCommandSubstitution(inner) => {
                    // These can make bash end the substitution somewhere else than the parser does.
                    let is_doubtful = inner.contains(['#', '\\'])
                        || inner.contains("<<")
                        || inner.starts_with('(');
                    // As in a commit message, which can do nothing wherever it ends.
                    let is_inert = is_quoted
                        && inner.starts_with("cat <<'")
                        && !inner.contains(['$', '`', '"', '\\']);
                    self.is_obscure |= is_doubtful && !is_inert;
                    self.program(inner);
                    None
                }
                WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                    parameter:
                        Parameter::Named(_) | Parameter::Positional(_) | Parameter::Special(_),
                    indirect: false,
                })
                | WordPiece::TildeExpansion(_) => None,
                WordPiece::AnsiCQuotedText(_)
                | WordPiece::ParameterExpansion(_)
                | WordPiece::ArithmeticExpression(_) => {
                    self.pass_over(&format!("{piece:?}"));
                    None
                }
            };
            match (&mut *word, text) {
                (Word::Literal(so_far) | Word::Glob(so_far), Some(text)) => *so_far += &text,
                _ => *word = Word::Unknown,
            }
        }
    }
}
