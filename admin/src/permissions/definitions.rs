//! Queues and permissions, in the forms that RabbitMQ imports.

use std::collections::BTreeMap;

use hostq_link::{Broker, BrokerSettings, layout::Layout};
use hostq_shared::topology::{Exchange, Stream};
use serde_json::{Map, Value, json};

use super::roles::Role;

pub fn topology(broker: &Broker, roles: &[Role]) -> Value {
    let (vhost, namespace) = (broker.vhost(), broker.names());
    let streams = Stream::ALL.map(|stream| Layout::of_stream(broker, stream));
    let layouts = streams.into_iter().chain(roles.iter().flat_map(|role| role.queues(broker)));
    let layouts: BTreeMap<_, _> = layouts.map(|layout| (layout.name.clone(), layout)).collect();
    let (mut queues, mut bindings) = (Vec::new(), Vec::new());
    for Layout { name, arguments, exchange, keys } in layouts.into_values() {
        let arguments: Map<_, _> = arguments.into_iter().map(|(k, v)| (k.into(), v)).collect();
        queues.push(json!({
            "vhost": vhost, "name": name, "durable": true, "auto_delete": false,
            "arguments": arguments,
        }));
        bindings.extend(keys.iter().map(|key| {
            json!({
                "vhost": vhost, "source": exchange.name(namespace), "routing_key": key,
                "destination": name, "destination_type": "queue", "arguments": {},
            })
        }));
    }
    let exchanges = Exchange::ALL.map(|exchange| {
        json!({
            "vhost": vhost, "name": exchange.name(namespace), "type": "topic", "durable": true,
            "auto_delete": false, "internal": false, "arguments": {},
        })
    });
    json!({"exchanges": exchanges, "queues": queues, "bindings": bindings})
}

/// The permissions and the topic permissions, with their fields in rabbitmqctl's order.
pub fn grants(broker: &Broker, roles: &[Role]) -> (Vec<Value>, Vec<Value>) {
    let (vhost, mut permissions, mut topic_permissions) = (broker.vhost(), Vec::new(), Vec::new());
    for role in roles {
        let (user, may) = (role.user(broker.names()), role.permissions(broker.names()));
        permissions.push(json!({
            "vhost": vhost, "user": user,
            "configure": may.configure, "write": may.write, "read": may.read,
        }));
        topic_permissions.extend(may.topics.map(|topic| {
            json!({
                "vhost": vhost, "user": user,
                "exchange": topic.exchange, "write": topic.write, "read": topic.read,
            })
        }));
    }
    (permissions, topic_permissions)
}

pub fn command(verb: &str, grant: &Value) -> String {
    let values = grant.as_object().into_iter().flat_map(Map::values).filter_map(Value::as_str);
    format!("rabbitmqctl {verb} -p {}", values.map(quoted).collect::<Vec<_>>().join(" "))
}

/// A command that makes the virtual host, unless it exists.
pub fn add_missing_vhost(vhost: &str) -> String {
    let vhost = quoted(vhost);
    format!(
        "rabbitmqctl list_permissions -p {vhost} >/dev/null 2>&1 || rabbitmqctl add_vhost {vhost}"
    )
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
