mod decoding;
mod encoding;
mod failures;
mod recordings;

use super::accumulator::{Accumulator, ModelReply};
use super::lines::LineFilter;
use super::transport::{Frame, replay};
use crate::config::Wire;
use crate::message::tool_calls;

/// Reads a body as it would come off the network in `chunks`, eventsource-client included.
fn read_chunks<'a>(wire: Wire, chunks: impl IntoIterator<Item = &'a [u8]>) -> ModelReply {
    let mut filter = LineFilter::default();
    let mut lines: Vec<_> = chunks.into_iter().map(|chunk| filter.push(chunk)).collect();
    lines.push(filter.finish());
    let mut reply = Accumulator::new(wire);
    for frame in futures::executor::block_on_stream(replay(lines)) {
        match frame {
            Ok(Frame::Data(data)) => drop(reply.read(&data)),
            Ok(_) => {}
            Err(failure) => reply.disconnect(failure),
        }
    }
    reply.finish()
}

fn calls(reply: &ModelReply) -> Vec<(&str, &str)> {
    tool_calls(&reply.blocks).map(|call| (&*call.name, &*call.arguments)).collect()
}
