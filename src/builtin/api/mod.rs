//! The model APIs: what a request looks like, and what a response says.

mod chat;
mod json;
mod messages;
mod protocol;
mod responses;

pub use self::protocol::{Protocol, Reply, Request};
use crate::config::Api;

pub fn protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Openai => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Anthropic => &messages::Messages,
    }
}
