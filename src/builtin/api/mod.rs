//! The model APIs: what a request looks like, and what a response says.

pub mod cache;
mod chat;
mod json;
mod messages;
mod output_format;
mod protocol;
pub mod reasoning;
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
