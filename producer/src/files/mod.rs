//! Copying files to hosts, and fetching them back.

mod download;
mod fetch;
mod gather;
mod source;
mod unpack;
mod upload;

pub use self::{fetch::Fetched, source::Source};
pub(crate) use self::{source::Origin, upload::OnUpload};
