//! Reaching every result of a big run through small replies. The harness checks each one's size.

use serde_json::{Value, json};

use crate::support::{
    Reply, Sandbox, Server, array, assert_mentions, assert_omits, numbered_items, string,
};

/// Every item shown by `first` and by the pages that follow it.
pub fn all_pages(server: &mut Server, first: &Reply) -> Vec<Value> {
    let mut items = array(&first.data["items"]).to_vec();
    let mut next_offset = first.data["next_offset"].as_u64();
    while let Some(offset) = next_offset {
        assert_eq!(offset, items.len() as u64);
        let page = server.call(json!({"run_id": first.run_id(), "offset": offset}));
        assert_eq!(page.counts(), first.counts());
        assert_eq!(page.data["items"][0]["index"], offset);
        items.extend_from_slice(array(&page.data["items"]));
        next_offset = page.data["next_offset"].as_u64();
    }
    assert_eq!(first.data["total"], items.len());
    assert!(items.iter().enumerate().all(|(index, item)| item["index"] == index));
    items
}

#[test]
fn paging_reaches_each_of_a_thousand_items_once_and_launches_nothing() {
    let sandbox = Sandbox::with_agent(r#"read -r item; echo "about $item""#);
    let (mut server, items) = (sandbox.serve(), numbered_items(1000));
    let first = server.call(json!({"items": items}));
    first.assert_finished(1000, 0);

    let shown = all_pages(&mut sandbox.serve(), &first);

    for (shown, item) in shown.iter().zip(&items) {
        assert_eq!(shown["item"], *item);
        assert_eq!(shown["answer"], format!("about {item}"));
    }
    assert_eq!(sandbox.launches(), Vec::from_iter(0..1000));
}

#[test]
fn both_forms_show_the_same_page_and_name_the_call_for_the_next() {
    let sandbox = Sandbox::with_agent(r#"printf 'answer-%s-%0300d' "$PARALLEL_ITEM_INDEX" 0"#);

    let reply = sandbox.serve().call(json!({"items": numbered_items(60)}));

    let shown = reply.answers();
    assert_eq!(reply.data["next_offset"], shown.len());
    assert_mentions(&reply.text, &shown);
    assert_omits(&reply.text, &[&format!("answer-{}-", shown.len())]);
    let call = json!({"run_id": reply.run_id(), "offset": shown.len()}).to_string();
    assert_mentions(&reply.text, &[&call]);
    assert_mentions(string(&reply.data["next"]), &[&call]);
}

#[test]
fn answers_that_swell_when_escaped_are_cut_on_pages_and_whole_in_the_results_file() {
    let sandbox = Sandbox::with_agent(r#"cat "$SCRATCH/answer""#);
    let answer = "\"\\\u{1}é日本🙂".repeat(1500);
    sandbox.write("answer", &answer);
    let mut server = sandbox.serve();

    let first = server.call(json!({"items": numbered_items(30)}));

    assert!(all_pages(&mut server, &first).iter().all(|item| item["truncated"] == true));
    let results = first.results();
    assert_eq!(results.len(), 30);
    assert!(results.iter().all(|item| item["answer"] == answer && item["truncated"].is_null()));
}

#[test]
fn a_failure_on_a_later_page_is_named_on_the_first() {
    let sandbox = Sandbox::with_agent(
        r#"[ "$PARALLEL_ITEM_INDEX" != 50 ] || { echo "no such ledger" >&2; exit 3; }
        printf '%01000d' 0"#,
    );
    let mut server = sandbox.serve();

    let first = server.call(json!({"items": numbered_items(60)}));

    first.assert_finished(59, 1);
    assert!(array(&first.data["items"]).len() < 50);
    assert_eq!(first.data["failures"][0]["indexes"], json!([50]));
    assert_mentions(&first.text, &["no such ledger"]);
    assert_eq!(all_pages(&mut server, &first)[50]["reason"], "exit_code");
}

#[test]
fn the_last_offset_shows_one_item_and_the_one_after_is_refused() {
    let sandbox = Sandbox::with_agent("head -n 1");
    let mut server = sandbox.serve();
    server.call(json!({"items": ["a", "b", "c"]}));

    let last = server.call(json!({"run_id": "last", "offset": 2}));

    assert_eq!(last.answers(), ["c"]);
    assert!(last.data["next_offset"].is_null());
    assert_mentions(&server.refusal(json!({"run_id": "last", "offset": 3})), &["offset", "3"]);
}

#[test]
fn a_pilot_shows_its_results_wherever_they_are_in_the_list() {
    let sandbox = Sandbox::with_agent("head -n 1");

    let reply = sandbox.serve().call(json!({"items": numbered_items(1000), "only": [500, 999]}));

    assert_eq!(reply.item(500)["answer"], "item-500");
    assert_eq!(reply.item(999)["answer"], "item-999");
}
