//! Lines that are not good requests.

use hostq_tests::Fleet;
use serde_json::{Value, json};

use super::pipe::{ping, with};

const MAX_LINE: usize = 64 << 20;
const VERSION: &str = r#"{"jsonrpc":"2.0","id":"last","method":"version"}"#;

fn request(method: &str, params: Value) -> Vec<u8> {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string().into()
}

#[test]
fn a_bad_line_gets_an_error_that_names_the_cause_and_the_next_line_its_answer() {
    let fleet = Fleet::new();
    let spec = |field, value| request("submit", json!({"spec": with(ping(), field, value)}));
    let deep = String::from_utf8(spec("args", json!("DEEP"))).unwrap();
    let deep = deep.replace("\"DEEP\"", &("[".repeat(100_000) + &"]".repeat(100_000)));
    let unnamed: [(&[u8], _, _); 7] = [
        (b"{\"jsonrpc\":", "parse", "not JSON"),
        (b"{\"id\":\"\xe9\"}", "parse", "not UTF-8"),
        (b"{}{}", "parse", "trailing"),
        (b"[\"2.0\",1,\"version\",{}]", "invalid_request", "one object"),
        (b"{}", "invalid_request", "jsonrpc"),
        (br#"{"jsonrpc":"2.0","id":null,"method":"version"}"#, "invalid_request", "id"),
        (br#"{"jsonrpc":"2.0","id":1,"id":2}"#, "invalid_request", "duplicate"),
    ];
    let named = [
        (br#"{"jsonrpc":"2.0","id":7,"method":1}"#.into(), "invalid_request", "method"),
        (request("sumbit", json!({})), "unknown_method", "did you mean \"submit\""),
        (request("status", json!(["x"])), "invalid_params", "an object"),
        (request("status", json!({})), "invalid_params", "`id`"),
        (request("status", json!({"id": "x"})), "invalid_params", "not a job ID"),
        (request("version", json!({"full": true})), "invalid_params", "`full`"),
        (request("call", json!({"caller": 1})), "invalid_params", "not open"),
        (request("limit_pool", json!({"pool": "p"})), "invalid_params", "`rate`"),
        (spec("retries", json!("x".repeat(1 << 20))), "invalid_params", "spec.retries"),
        (spec("timeout", json!(30)), "invalid_params", "spec.timeout"),
        (deep.into(), "invalid_params", "nested"),
        (spec("shell", json!("date")), "invalid", "module"),
        (spec("target", json!("localhost")), "invalid", "localhost"),
        (spec("approval", json!(true)), "invalid", "rollout"),
    ];
    let unnamed = unnamed.map(|(line, kind, cause)| (Value::Null, (line.into(), kind, cause)));
    for (id, (line, kind, cause)) in unnamed.into_iter().chain(named.map(|case| (json!(7), case))) {
        let input = [&line[..], b"\n", VERSION.as_bytes()].concat();
        let mut answers = fleet.hostq(["rpc"]).stdin(input).run().success().json_lines();
        answers.sort_by_key(|answer| answer["id"] == "last");
        let (error, message) =
            (&answers[0]["error"], answers[0]["error"]["message"].as_str().unwrap());
        assert_eq!((&answers[0]["id"], &error["data"]["kind"]), (&id, &json!(kind)), "{error}");
        assert!(message.contains(cause) && message.len() < 5000, "{message}");
        assert_eq!((answers.len(), &answers[1]["result"]["protocol"]), (2, &json!(1)));
    }
}

#[test]
fn a_line_may_be_as_long_as_the_limit_and_a_longer_one_is_skipped() {
    let padded = |bytes: usize| VERSION.to_owned() + &" ".repeat(bytes - VERSION.len());
    let input =
        [padded(MAX_LINE + 1), padded(MAX_LINE), "x".repeat(MAX_LINE + (1 << 20))].join("\n");
    let answers = Fleet::new().hostq(["rpc"]).stdin(input).run().success().json_lines();
    let mut kinds: Vec<_> =
        answers.iter().map(|one| one["error"]["data"]["kind"].as_str()).collect();
    kinds.sort();
    assert_eq!(kinds, [None, Some("too_large"), Some("too_large")]);
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_do_no_harm_and_an_id_comes_back_as_it_was() {
    let request = VERSION.replace("\"last\"", "123456789012345678901234567890");
    let input = format!("\u{feff}{request}\r\n\r\n  \n");
    let answer = Fleet::new().hostq(["rpc"]).stdin(input).run().success().line();
    assert!(answer.contains(r#""id":123456789012345678901234567890,"result""#), "{answer}");
}
