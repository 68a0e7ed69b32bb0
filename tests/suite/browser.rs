//! The pages in headless Chromium, and the linter and the type checker on their scripts.

use serde_json::{Value, json};

use crate::check::{RELAY_LAUNCH, relay};
use crate::program::Sandbox;

/// Opens a page, runs `script` in it as the body of an async function, and gives what that returns.
///
/// The script has `$` and `$$` to select, and `await click(element)`. An error in any script fails the test.
pub fn visit(sandbox: &Sandbox, page: &str, script: &str) -> Value {
    let first =
        "<script>const errors = []; addEventListener('error', (it) => errors.push(String(it.message)), true)</script>";
    let last = format!(
        "<script type=module>
           const $ = (it) => document.querySelector(it), $$ = (it) => [...document.querySelectorAll(it)];
           const click = (it) => (it.click(), new Promise((resolve) => setTimeout(resolve, 50)));
           const result = await (async () => {{ {script} }})().catch((it) => errors.push(it.stack));
           document.documentElement.textContent = encodeURIComponent(JSON.stringify({{ result, errors }}));
         </script>"
    );
    sandbox.write("visited.html", sandbox.text(page).replacen("<title>", &format!("{first}<title>"), 1) + &last);
    // A page must need no network, so every name is made to fail.
    let options = "--headless --no-sandbox --disable-gpu --no-first-run --user-data-dir=browser --window-size=1280,900";
    let shown = sandbox.shell(&format!(
        "chromium {options} '--host-resolver-rules=MAP * ~NOTFOUND' --virtual-time-budget=9000 --dump-dom visited.html"
    ));
    let text = shown.split(['>', '<']).find(|part| part.starts_with("%7B")).unwrap_or_else(|| panic!("{shown:#?}"));

    let bytes = text
        .split('%')
        .skip(1)
        .flat_map(|part| [u8::from_str_radix(&part[..2], 16).unwrap()].into_iter().chain(part[2..].bytes()));
    let mut outcome: Value = serde_json::from_slice(&bytes.collect::<Vec<_>>()).unwrap();
    assert_eq!(outcome["errors"], json!([]));
    outcome["result"].take()
}

#[test]
fn the_profile_shows_the_worst_sites_first_and_links_to_them() {
    let sandbox = Sandbox::new();
    let source = "template <int N> __global__ void copy(float* z, float* x) { z[threadIdx.x] = x[N * threadIdx.x]; }
                  template __global__ void copy<8>(float*, float*);";
    std::fs::copy(crate::check::with_lines(source, 80).path, sandbox.path("in.cubin")).unwrap();
    sandbox.write("kernels.cu", source);
    sandbox.recubin(
        "profile in.cubin --device cpu --grid 1 --block 64 out:z.npy:f32x64 out:x.npy:f32x512 --html p.html",
        0,
    );
    let script = "const cards = $$('.cards > div').filter((it) => it.getBoundingClientRect().bottom < 300);
        await click(cards[1].querySelector('a'));
        const row = $('tr:target');
        return [$('h1').textContent, cards.map((it) => it.firstChild.textContent), row.className, row.cells[1].textContent.slice(0, 3),
            row.cells[2].textContent, $('main').textContent.includes('kernels.cu:1'), $$('svg.map').length];";
    let remark = "12.5% used, 32 sectors a request";
    let title = "Profile of copy<8>(float*, float*)";
    assert_eq!(
        visit(&sandbox, "p.html", script),
        json!([title, ["Hottest block", "Worst access"], "flagged", "LDG", remark, true, 2])
    );
}

#[test]
fn a_wrong_value_is_followed_across_two_threads_to_the_faulty_load() {
    let sandbox = relay(80);
    sandbox.recubin(&format!("{RELAY_LAUNCH} --assert kernels.cu:8:thread!=9 --html c.html"), 1);
    let script = "const seen = [], look = () => seen.push($('#step b').textContent.replace(/shared\\+\\d+/, 'shared'));
        await click($('td[title=\"z.npy[41]\"]'));
        look();
        for (const list of ['sources', 'writers', 'sources', 'writers', 'sources']) {
          const links = $$(`#${list} a`);
          await click(links.find((it) => it.textContent.includes('shared')) ?? links[0]);
          look();
        }
        seen.push($('#step code').textContent.includes('kernels.cu:4'), $$('#trail a').length, $$('#history tr').length);
        await click($('.cards a'));
        look();
        const { left, top, width, height } = $('canvas').getBoundingClientRect();
        $('canvas').dispatchEvent(new MouseEvent('click', { clientX: left + width * 2.5 / 8, clientY: top + height * 1.5 / 8 }));
        look();
        return seen;";
    let expected = json!([
        "thread 41 of block 0 stores z.npy[41] = 8651.0",
        "thread 41 of block 0 loads shared = 211.0",
        "thread 37 of block 0 stores shared = 211.0",
        "thread 37 of block 0 loads shared = 210.0",
        "thread 5 of block 0 stores shared = 210.0",
        "thread 5 of block 0 loads x.npy[105] = 105.0",
        true,
        5,
        10,
        "thread 9 of block 0 is inspected",
        "thread 10 of block 0 stores z.npy[10] = 770.0",
    ]);
    assert_eq!(visit(&sandbox, "c.html", script), expected);
}

#[test]
fn scripts_pass_the_linter_and_the_type_checker() {
    let mut sandbox = Sandbox::new();
    sandbox.set("DENO_DIR", sandbox.path("cache"));
    sandbox.set("DENO_NO_UPDATE_CHECK", "1");
    sandbox.write("viewer.js", include_str!("../../passes/check/src/viewer.js"));
    sandbox.write(
        "deno.json",
        r#"{"compilerOptions": {"checkJs": true, "strict": true, "lib": ["dom", "dom.iterable", "es2022"]}}"#,
    );
    for command in ["lint viewer.js", "check viewer.js"] {
        let finished = sandbox.run(recubin_toolchain::locate("deno").unwrap(), command);
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    }
}
