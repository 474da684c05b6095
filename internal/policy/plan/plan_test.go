package plan

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/policy"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true", "rapid.checks": "1000"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func parse(t rapid.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return p
}

// host makes offers from words: "container gvisor:weak microvm:emulated:ebpf".
func host(words string) []Offer {
	var offers []Offer
	for word := range strings.FieldsSeq(words) {
		traits := strings.Split(word, ":")
		o := Offer{Tier: Tier(traits[0]), Available: true, Emulated: slices.Contains(traits, "emulated")}
		if slices.Contains(traits, "ebpf") {
			o.Supports = []policy.Need{policy.EBPF}
		}
		if slices.Contains(traits, "weak") {
			o.Weaker = []string{"There is no cgroup."}
		}
		if slices.Contains(traits, "missing") {
			o.Available, o.Detail, o.Remedy = false, "runsc was not found", "make runsc\nberm doctor"
		}
		if slices.Contains(traits, "away") {
			o.Available, o.Outage, o.Detail = false, true, "the cluster doesn't answer"
		}
		offers = append(offers, o)
	}
	return offers
}

const (
	online = "network: {allow: [pypi.org]}\n"
	secret = "secrets: {K: {from: env:K, hosts: [a.org]}}\n"
)

func TestOnlyATaskThatCouldRunAwaitsAnOutagesEnd(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy, offers string
		want           Tier
	}{
		{"", "container:away gvisor:away", Container},
		{online, "container:away gvisor:missing microvm:away", MicroVM},
		{"", "container gvisor:away", ""},
		{online, "container:away gvisor:missing", ""},
		{"needs: [ebpf]", "container:away gvisor:away", ""},
		{online + "risk: {accepted_upload: 1KiB}", "gvisor:away", ""},
	} {
		var got Tier
		p := Make(Request{Policy: parse(t, c.policy), Offers: host(c.offers)})
		if o := p.BlockedByOutage(); o != nil {
			if got = o.Tier; !o.Outage || p.Refusal() == nil {
				t.Errorf("%q on %s awaits %+v, with the refusal %v", c.policy, c.offers, o, p.Refusal())
			}
		}
		if got != c.want {
			t.Errorf("%q on %s awaits %q, want %q", c.policy, c.offers, got, c.want)
		}
	}
}

func TestFloors(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]Tier{
		"": Container, "risk: {data: public}": Container, "network: {allow: []}": Container, "needs: [gpu]": Container,
		online: GVisor, secret: GVisor, "risk: {data: confidential}": GVisor,
		online + "risk: {tenants: multi}": MicroVM, "risk: {data: regulated}": MicroVM, "risk: {posture: strict}": MicroVM,

		"risk: {accepted_loss_usd: 50, escape_cost_usd: 50}":             Container,
		"risk: {accepted_loss_usd: 50, escape_cost_usd: 50.000000001}":   GVisor,
		"risk: {accepted_loss_usd: 50, escape_cost_usd: 5000}":           GVisor,
		"risk: {accepted_loss_usd: 50, escape_cost_usd: 5000.000000001}": MicroVM,
		"risk: {accepted_loss_usd: 4e9, escape_cost_usd: 5e9}":           GVisor,
		"risk: {accepted_loss_usd: 0, escape_cost_usd: 0}":               Container,
		"risk: {accepted_loss_usd: 0, escape_cost_usd: 0.01}":            MicroVM,
		"risk: {escape_cost_usd: 1}":                                     MicroVM,
	} {
		p := Make(Request{Policy: parse(t, text)})
		if p.Floor != want || !strings.HasPrefix(p.Reasons[0], "The floor is "+string(want)) {
			t.Errorf("%q: the floor is %s, want %s; %q", text, p.Floor, want, p.Reasons)
		}
	}
}

func TestChoice(t *testing.T) {
	t.Parallel()
	const all, io, ebpf = "wasm container gvisor microvm:ebpf", "workload: io-heavy\n", "needs: [ebpf]\n"
	for _, c := range []struct {
		policy, host string
		r            Request
		want         Tier
		says         string // in the refusal if there is no tier, else the accepted risk
	}{
		{"", all, Request{}, Container, ""},
		{"", "gvisor microvm", Request{}, GVisor, ""},
		{online, all, Request{}, GVisor, ""},
		{online, "container microvm", Request{}, MicroVM, ""},
		{io, all, Request{}, Container, ""},
		{online + io, all, Request{}, MicroVM, ""},
		{online + io, "gvisor", Request{}, GVisor, ""},
		{io, "gvisor microvm:emulated", Request{}, GVisor, ""},
		{online + io, all, Request{Tier: GVisor}, GVisor, ""},
		{ebpf, all, Request{}, MicroVM, ""},
		{ebpf, "container", Request{}, "", "take it out of the policy's needs"},
		{ebpf, all, Request{Tier: Container, AcceptRisk: "x"}, "", "doesn't offer ebpf.\n  Use what fits:    --tier microvm"},
		{"risk: {data: confidential}", all, Request{WASMProgram: true}, WASM, ""},
		{"risk: {tenants: multi}", all, Request{WASMProgram: true}, MicroVM, ""},
		{online, all, Request{WASMProgram: true}, GVisor, ""},
		{"", all, Request{Tier: WASM, AcceptRisk: "x"}, "", "not a .wasm module"},
		{"", "microvm:emulated", Request{}, MicroVM, ""},
		{online, "microvm:emulated", Request{Tier: MicroVM}, "", "emulated"},
		{online, "microvm:emulated", Request{Tier: MicroVM, AcceptRisk: "test"}, MicroVM, "test"},
		{"", "container:weak", Request{}, Container, ""},
		{online, "container:weak", Request{Tier: Container, AcceptRisk: "x"}, "", "There is no cgroup"},
		{online, "container", Request{Tier: Container, AcceptRisk: " a demo "}, Container, "a demo"},
		{online, "container", Request{Tier: Container, AcceptRisk: " \t"}, "", "--tier container is below that"},
		{online, "container", Request{AcceptRisk: "x"}, "", "--tier container --accept-risk"},
		{"", "container", Request{Tier: Container, AcceptRisk: "not needed"}, Container, ""},
		{"", "container", Request{Tier: GVisor}, "", "--tier container"},
		{"", "container:missing", Request{}, "", "make runsc"},
	} {
		c.r.Policy, c.r.Offers = parse(t, c.policy), host(c.host)
		p := Make(c.r)
		err := p.Refusal()
		if p.Tier != c.want || (err == nil) != (c.want != "") || err == nil && p.AcceptedRisk != c.says ||
			err != nil && !strings.Contains(err.Error(), c.says) || p.Exceeded() != nil {
			t.Errorf("%q on %q: got %q, accepted %q, %v; want %q, %q", c.policy, c.host, p.Tier, p.AcceptedRisk, err, c.want, c.says)
		}
	}
}

func TestRefusalWording(t *testing.T) {
	t.Parallel()
	r := Request{Policy: parse(t, online), Offers: host("container gvisor:missing")}
	const want = `this task needs the gvisor tier, because it can reach pypi.org, and runsc was not found.
  Set it up:        make runsc
                    berm doctor
  Or go without it: --tier container --accept-risk "why that is tolerable"`
	if err := Make(r).Refusal(); err == nil || err.Error() != want {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
	r.Tier, r.AcceptRisk, r.Obstacles = Container, "x", []string{"There is no gateway."}
	if err := Make(r).Refusal(); err == nil || !strings.Contains(err.Error(), "There is no gateway.") {
		t.Errorf("accepting the risk got past what can't be enforced: %v", err)
	}
}

func TestNeverSilentlyWeaker(t *testing.T) {
	t.Parallel()
	suggested := regexp.MustCompile(`: +--tier (\w+)( --accept-risk)?`)
	rapid.Check(t, func(t *rapid.T) {
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "pick") }
		words := ""
		for _, tier := range tiers() {
			words += " " + string(tier) + pick("", ":missing") + pick("", "", ":weak") + pick("", ":ebpf")
		}
		r := Request{
			Policy:      parse(t, pick("", online)+pick("", "needs: ebpf\n")+pick("", "workload: io-heavy\n")+pick("", "risk: {tenants: multi}", "risk: {data: confidential}", "risk: {accepted_upload: 0}")),
			Offers:      host(words + pick("", ":emulated")),
			Tier:        Tier(pick("", "", "wasm", "container", "gvisor", "microvm")),
			AcceptRisk:  pick("", "why"),
			WASMProgram: rapid.Bool().Draw(t, "wasm"),
			Obstacles:   strings.Fields(pick("", "", "", "Something.")),
		}
		p := Make(r)
		if err := p.Refusal(); err != nil {
			if m := suggested.FindStringSubmatch(err.Error()); m != nil {
				r.Tier, r.AcceptRisk = Tier(m[1]), m[2]
				if again := Make(r).Refusal(); again != nil {
					t.Fatalf("the remedy in\n%v\nis refused:\n%v", err, again)
				}
			}
			return
		}
		o := r.Offers[slices.Index(tiers(), p.Tier)]
		strength := map[Tier]int{Container: 1, WASM: 2, GVisor: 2, MicroVM: 3}
		below := strength[p.Tier] < strength[p.Floor] || o.Emulated && p.Floor != Container
		if !o.Available || len(r.Obstacles) > 0 || len(r.Policy.Needs) > len(o.Supports) || r.Tier != "" && p.Tier != r.Tier ||
			len(o.Weaker) != len(p.Weaker) || len(o.Weaker) > 0 && p.Floor != Container ||
			below != (p.AcceptedRisk != "") || below && r.Tier == "" {
			t.Fatalf("it may run on %+v under %+v", o, p)
		}
	})
}

func TestExposure(t *testing.T) {
	t.Parallel()
	const open, wide = "network: {allow: [a.org]}\n", "secrets: {K: {from: env:K, hosts: ['*.org']}}\n"
	action := func(terms string) string { return open + secret + "actions: [{name: n, host: a.org, " + terms + "}]\n" }
	for text, want := range map[string]string{
		"": "$0", open: "$0", secret: "$0", open + secret: "unbounded", open + wide: "unbounded",

		"network: {allow: [{host: a.org, methods: [GET, HEAD]}]}\n" + secret:                     "$0",
		"network: {allow: [{host: a.org, methods: GET}, '*.org']}\n" + secret:                    "unbounded",
		"network: {allow: '@github'}\nsecrets: {K: {from: env:K, hosts: github.com}}":            "$0",
		open + wide + "actions: [{name: n, host: a.org, max_calls: 1}]":                          "$0",
		"network: {allow: '*.org'}\n" + wide + "actions: [{name: n, host: a.org, max_calls: 1}]": "unbounded",

		action("methods: POST"):                                                         "unbounded",
		action("methods: GET"):                                                          "$0",
		action("cost: {usd: 0}"):                                                        "$0",
		action("cost: {usd: 1}"):                                                        "unbounded",
		action("cost: {usd: 0.1}, max_calls: 3"):                                        "$0.30",
		action("cost: {field: f, unit_usd: 1}, max_calls: 3"):                           "unbounded",
		action("cost: {usd: 1}, budget_usd: 10, per: day"):                              "$10",
		action("cost: {usd: 1}, budget_usd: 10, per: hour"):                             "$240",
		action("cost: {usd: 1}, budget_usd: 10, per: hour") + "limits: {lifetime: 61m}": "$20",
		action("cost: {usd: 5e9}, max_calls: 1e9"):                                      "unbounded",
		action("cost: {usd: 1}, budget_usd: 0.1}, {name: m, host: a.org, cost: {usd: 1}, budget_usd: 0.2"): "$0.30",
	} {
		if got := Make(Request{Policy: parse(t, text)}).Exposure.Spend.String(); got != want {
			t.Errorf("%q: the spend is %s, want %s", text, got, want)
		}
	}
	ten := action("cost: {usd: 1}, budget_usd: 10")
	for text, want := range map[string]string{
		open + secret:                                     "",
		ten + "risk: {accepted_loss_usd: 10}":             "",
		ten + "risk: {accepted_loss_usd: 9.99}":           "can spend $10, which is more than its accepted_loss_usd of $9.99",
		open + secret + "risk: {accepted_loss_usd: 1000}": "K can make writing requests to a.org",
		"risk: {accepted_upload: 0}":                      "",
		open + "risk: {accepted_upload: 64MiB}":           "",
		open + "risk: {accepted_upload: 64MB}":            "Set limits.upload to 64 MB or less",
	} {
		p := Make(Request{Policy: parse(t, text), Offers: host("container gvisor")})
		for _, err := range []error{p.Exceeded(), p.Refusal()} {
			if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %q", text, err, want)
			}
		}
	}
}

func TestOutput(t *testing.T) {
	t.Parallel()
	full, err := policy.Load("../testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	weak := Offer{Tier: Container, Available: true, MemoryCap: 1568 * policy.MiB, DiskInMemory: true, Inodes: 9, Weaker: []string{"There is no tap."}}
	for _, c := range []struct {
		r          Request
		json, text []string
	}{
		{
			Request{Policy: policy.Default(), Offers: []Offer{weak}, Mounts: []string{"/a\n\x1b[2J:/b"}},
			[]string{`"floor":"container","tier":"container"`, `"spend_usd":0,`, `"upload_bytes":0,`, `"hosts":[]`, `"refusals":[]`},
			[]string{"capped at 1568 MiB", "512 MiB and 9 files, held in memory", "There is no tap.", "60000 requests a minute", `/a\n\x1b[2J:/b`},
		},
		{
			Request{Policy: full, Offers: host("container gvisor microvm:ebpf")},
			[]string{`"floor":"gvisor","tier":"microvm"`, `"spend_usd":40,`, `"upload_bytes":67108864,`, `"refusals":[]`},
			[]string{"$40 (accepted: $50)", "rules out gvisor", "GITHUB_TOKEN can read from api.github.com (", "write only through its actions", "inspect: false"},
		},
		{
			Request{Policy: parse(t, "network: {allow: [a.org]}\n"+secret)},
			[]string{`"tier":null`, `"spend_usd":"unbounded"`},
			[]string{"none fits", "berm run would refuse"},
		},
	} {
		p := Make(c.r)
		data, err := json.Marshal(p)
		var text strings.Builder
		if err != nil || p.WriteText(&text) != nil {
			t.Fatal(err)
		}
		if strings.Contains(strings.Replace(string(data), `"tier":null`, "", 1), "null") {
			t.Errorf("a null in %s", data)
		}
		for got, parts := range map[string][]string{string(data): c.json, text.String(): c.text} {
			for _, part := range parts {
				if !strings.Contains(got, part) {
					t.Errorf("no %q in:\n%s", part, got)
				}
			}
		}
	}
}

func TestParseTier(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]Tier{"": "", "auto": "", "gVisor": GVisor, "wasm": WASM} {
		if got, err := ParseTier(text); got != want || err != nil {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	if _, err := ParseTier("docker"); err == nil {
		t.Error("docker is a tier")
	}
}

// This is what every run with no policy file pays.
func BenchmarkDefaultPlan(b *testing.B) {
	offers := host("container")
	for b.Loop() {
		p, err := policy.Default().With(policy.Overrides{})
		if err != nil || Make(Request{Policy: p, Offers: offers}).Refusal() != nil {
			b.Fatal("refused")
		}
	}
}
