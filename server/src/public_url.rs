//! The address at which people reach the server, which a proxy may have changed.

use url::Url;

use crate::Error;

/// Its path ends with a slash.
pub(crate) struct PublicUrl(Url);

impl PublicUrl {
    pub(crate) fn new(setting: Option<&str>, own: &str) -> Result<Self, Error> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.as_str() == format!("{}{}", url.origin().ascii_serialization(), url.path())
                && !url.path().contains(';')
                && !url.path().contains("//")
        };
        let text = format!("{}/", setting.unwrap_or(own).trim_end_matches('/'));
        let url = Url::parse(&text).ok().filter(is_plain).map(Self);
        url.ok_or(Error::invalid("write the public URL like https://ops.example.com/hostq"))
    }

    /// What every path begins with: `/`, or a prefix such as `/hostq/`.
    pub(crate) fn base(&self) -> &str {
        self.0.path()
    }

    pub(crate) fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    pub(crate) fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// The whole address of a page, such as `jobs/ID`.
    pub(crate) fn of(&self, page: &str) -> String {
        format!("{}{page}", self.0)
    }
}
