//! A first pass of the HTML parser over a page, which builds nothing. It finds the charset that the
//! page names, and stops early in one that is nested so deep that parsing would take too long.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, WINDOWS_1252};
use html5ever::interface::{ElementFlags, NodeOrText, QuirksMode, Tracer, TreeSink};
use html5ever::tendril::StrTendril;
use html5ever::{Attribute, QualName, TokenizerResult, local_name, ns, parse_document};

pub const DEEPEST_PAGE: usize = 2_000;
const PIECE_BYTES: usize = 4_096;

type Node = Rc<QualName>;

/// Keeps nothing. The parser's own list of open elements gives the depth.
struct Nowhere {
    document: Node,
}

#[derive(Default)]
struct Counter(Cell<usize>);

/// Returns the encoding that a `<meta>` names.
pub fn look_over(page: &[u8]) -> Result<Option<&'static Encoding>> {
    let parser = parse_document(Nowhere { document: nameless() }, Default::default());
    let mut encoding = None;
    for piece in page.chunks(PIECE_BYTES) {
        // Tags are ASCII in any encoding that a page can name for itself.
        let text = WINDOWS_1252.decode_without_bom_handling(piece).0;
        parser.input_buffer.push_back((*text).into());
        loop {
            match parser.tokenizer.feed(&parser.input_buffer) {
                TokenizerResult::Done => break,
                TokenizerResult::EncodingIndicator(label) => {
                    encoding = encoding.or(Encoding::for_label(label.as_bytes()));
                }
                TokenizerResult::Script(_) => {}
            }
        }
        // An open element is counted twice if it is one that formats text.
        let open = Counter::default();
        parser.tokenizer.sink.trace_handles(&open);
        ensure!(open.0.get() < 2 * DEEPEST_PAGE, "the page is nested over {DEEPEST_PAGE} deep");
    }
    Ok(encoding.map(Encoding::output_encoding))
}

fn nameless() -> Node {
    Rc::new(QualName::new(None, ns!(), local_name!("")))
}

impl Tracer for Counter {
    type Handle = Node;

    fn trace_handle(&self, _: &Node) {
        self.0.update(|count| count + 1);
    }
}

impl TreeSink for Nowhere {
    type Handle = Node;
    type Output = ();
    type ElemName<'a> = &'a QualName;

    fn get_document(&self) -> Node {
        self.document.clone()
    }

    fn elem_name<'a>(&'a self, node: &'a Node) -> &'a QualName {
        node
    }

    fn create_element(&self, name: QualName, _: Vec<Attribute>, _: ElementFlags) -> Node {
        Rc::new(name)
    }

    fn create_comment(&self, _: StrTendril) -> Node {
        nameless()
    }

    fn create_pi(&self, _: StrTendril, _: StrTendril) -> Node {
        nameless()
    }

    fn get_template_contents(&self, _: &Node) -> Node {
        nameless()
    }

    fn same_node(&self, one: &Node, other: &Node) -> bool {
        Rc::ptr_eq(one, other)
    }

    fn finish(self) {}
    fn parse_error(&self, _: Cow<'static, str>) {}
    fn append(&self, _: &Node, _: NodeOrText<Node>) {}
    fn append_based_on_parent_node(&self, _: &Node, _: &Node, _: NodeOrText<Node>) {}
    fn append_doctype_to_document(&self, _: StrTendril, _: StrTendril, _: StrTendril) {}
    fn set_quirks_mode(&self, _: QuirksMode) {}
    fn append_before_sibling(&self, _: &Node, _: NodeOrText<Node>) {}
    fn add_attrs_if_missing(&self, _: &Node, _: Vec<Attribute>) {}
    fn remove_from_parent(&self, _: &Node) {}
    fn reparent_children(&self, _: &Node, _: &Node) {}
}
