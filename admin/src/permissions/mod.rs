//! Broker users that may each do only their own part, with the queues that they need.

mod definitions;
mod passwords;
mod roles;

use std::{collections::HashSet, path::Path};

use hostq_link::{Broker, BrokerSettings, Link};
use serde_json::{Value, json};

pub use self::roles::Role;
use self::{
    definitions::{add_missing_vhost, command, grants, topology},
    passwords::account,
};
use crate::error::{Error, Result};

/// Users, queues and permissions, ready to be written out for RabbitMQ.
pub struct Import {
    vhost: String,
    vhost_exists: Option<bool>,
    /// Everything but the permissions, which the two formats give in different ways.
    definitions: Value,
    permissions: Vec<Value>,
    topic_permissions: Vec<Value>,
}

impl Import {
    /// One user for each role. Each one's password is read from the folder `passwords`, or made there.
    pub async fn new(
        broker: &Broker,
        roles: &[Role],
        passwords: &Path,
        create_vhost: bool,
    ) -> Result<Self> {
        let users: Vec<_> = roles.iter().map(|role| role.user(broker.names())).collect();
        let mut seen = HashSet::new();
        if let Some(user) = users.iter().find(|user| !seen.insert(*user)) {
            return Err(Error::Invalid(format!("the user {user} is asked for twice")));
        }
        let (mut definitions, vhost) = (topology(broker, roles), broker.vhost());
        // An import resets a virtual host that it names, so only a missing one is named.
        let vhost_exists = if vhost == "/" || create_vhost {
            Some(!create_vhost)
        } else {
            vhost_exists(broker).await
        };
        if vhost_exists == Some(false) {
            definitions["vhosts"] = json!([{"name": vhost}]);
        }
        definitions["users"] =
            users.iter().map(|user| account(passwords, user)).collect::<Result<_>>()?;
        let (permissions, topic_permissions) = grants(broker, roles);
        Ok(Self { vhost: vhost.into(), vhost_exists, definitions, permissions, topic_permissions })
    }

    /// The virtual host, if the definitions need it and the broker did not say whether it exists.
    pub fn unconfirmed_vhost(&self) -> Option<&str> {
        self.vhost_exists.is_none().then_some(&self.vhost)
    }

    /// JSON, for `rabbitmqctl import_definitions` or the management UI.
    pub fn definitions(&self) -> String {
        let mut all = self.definitions.clone();
        all["permissions"] = json!(self.permissions);
        all["topic_permissions"] = json!(self.topic_permissions);
        format!("{all:#}")
    }

    /// A shell script of rabbitmqctl commands.
    pub fn script(&self) -> String {
        let mut lines = vec![
            format!("#!/bin/sh\nset -e\n{}", add_missing_vhost(&self.vhost)),
            // No other command makes a queue, or takes a password's hash on RabbitMQ 3.10.
            format!("rabbitmqctl import_definitions <<'END'\n{:#}\nEND", self.definitions),
        ];
        // Topic permissions first: until it has them, a user may use any routing key.
        lines
            .extend(self.topic_permissions.iter().map(|may| command("set_topic_permissions", may)));
        lines.extend(self.permissions.iter().map(|may| command("set_permissions", may)));
        lines.join("\n")
    }
}

/// `None` if the broker does not say, as when it does not know the URL's user yet.
async fn vhost_exists(broker: &Broker) -> Option<bool> {
    let link = Link::new(broker.clone(), "hostq permissions");
    let refusal = link.connect().await.err().map(|error| error.to_string());
    link.close().await;
    match refusal {
        Some(said) if said.contains("NOT_ALLOWED") => Some(!said.contains("not found")),
        Some(_) => None,
        None => Some(true),
    }
}
