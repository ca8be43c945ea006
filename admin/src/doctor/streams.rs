//! Whether the broker has streams, which hold the results and the roster.

use hostq_link::{Broker, BrokerError, Link};

use super::{access::if_allowed, finding::Finding};

/// Amazon does not support streams, and warns that making one loses data. So this goes by the
/// address, such as `b-1234.mq.us-east-2.amazonaws.com`, and asks the broker nothing.
fn is_amazon_mq(broker: &Broker) -> bool {
    broker.to_string().to_lowercase().split(", ").any(|address| {
        let domain = address.split_once(".mq.").and_then(|(_, rest)| rest.split_once('.'));
        domain.is_some_and(|(_region, domain)| {
            ["amazonaws.com:", "amazonaws.com.cn:", "on.aws:"].iter().any(|d| domain.starts_with(d))
        })
    })
}

/// A failure, if the broker is known to have no streams.
pub async fn unsupported(link: &Link) -> Result<Option<Finding>, BrokerError> {
    let (why, fix) = if is_amazon_mq(link.broker()) {
        ("Amazon MQ does not support streams", "use a RabbitMQ that has them, such as your own")
    } else if if_allowed(link.has_streams().await)? == Some(false) {
        (
            "this broker has no streams",
            "use RabbitMQ 3.10 or later; on one that was upgraded, run `rabbitmqctl \
             enable_feature_flag stream_queue`",
        )
    } else {
        return Ok(None);
    };
    Ok(Some(Finding::failure("streams", format!("{why}, and hostq keeps results in one"), fix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amazon_mq_is_known_by_its_address() {
        for (url, expected) in [
            ("amqps://u:p@b-1.mq.us-east-2.amazonaws.com", true),
            ("amqps://u:p@b-1.mq.eu-west-1.on.aws:5671", true),
            ("amqps://u:p@ec2-1-2-3-4.us-east-2.compute.amazonaws.com", false),
            ("amqps://u:p@rabbit.mq.example.com", false),
        ] {
            assert_eq!(is_amazon_mq(&Broker::new(url).unwrap()), expected, "{url}");
        }
    }
}
