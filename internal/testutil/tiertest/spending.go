package tiertest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// refunds is an action that lacks its closing brace.
const refunds = `actions: [{name: refund, host: api.test, methods: [POST], paths: [/refunds], cost: {field: amount, unit_usd: 0.01}, `

const asJSON = `-H 'Content-Type: application/json' `

var spendingCases = []testCase{
	{"of 100 parallel calls of $1 on a budget of $10, ten arrive", func(t *T) {
		t.online(`{allow: [`+api+`]}`, refunds+`budget_usd: 10}]`)
		b := t.Start()
		b.curl(`--no-progress-meter -Z --parallel-max 100 --parallel-immediate --http1.1 -d amount=100 -o 'out#1' -w '%{http_code}\n' 'https://api.test/refunds?n=[1-100]' | sort | uniq -c | xargs`).
			Prints("10 200 90 403\n").Hits("budget")
		if n := len(t.world.Seen()); n != 10 {
			t.Errorf("%d arrived", n)
		}
		b.recorded("Allowed:true", "Charges:[{Action:refund USD:1 ")
		t.Start().curl(`-d amount=1000 https://api.test/refunds`).Prints("POST /refunds 11\n") // a new task has a new budget
	}},
	{"a day's budget is shared by sandboxes, and holds across runs", func(t *T) {
		t.online(`{allow: [`+api+`]}`, refunds+`budget_usd: 10, per: day}]`)
		var all sync.WaitGroup
		for _, b := range []*Box{t.Start(), t.Start()} {
			all.Go(func() { b.curl(`-Z -d amount=100 'https://api.test/refunds?n=[1-20]'`) })
		}
		all.Wait()
		t.Start().forbidden(`-d amount=1 https://api.test/refunds`, "$0 left of its $10 for the past day")
		if n := len(t.world.Seen()); n != 10 {
			t.Errorf("%d arrived", n)
		}
	}},
	{"an amount must be plain, and given once", func(t *T) {
		t.online(`{allow: [`+api+`]}`, refunds+`budget_usd: 10}]`)
		t.lendPython("websocket")
		b := t.Start()
		b.curl(asJSON + `-d '{"amount": 100}' https://api.test/refunds/`).Prints("POST /refunds/ 15\n")
		b.curl(`https://api.test/balance`).Prints("GET /balance 0\n")
		for words, why := range map[string]string{
			`-d other=1`:                                          "missing",
			`-d amount=-100`:                                      "negative",
			`-d amount=1e9`:                                       "plain decimal",
			`-d amount=1 -d %61mount=99999`:                       "more than once",
			`-d amount=1 --url-query amount=99999`:                "more than once",
			asJSON + `-d '{"amount": 1, "Amount": 99999}'`:        "more than once",
			asJSON + `-d '{"amount": 1'`:                          "valid JSON",
			`-F amount=1`:                                         "Content-Type",
			`-d amount=1 -H 'Content-Encoding: gzip'`:             "compressed",
			`--http1.1 -d amount=1 -H 'Connection: Content-Type'`: "Content-Type",
			`-d amount=1 -H 'X-HTTP-Method: DELETE'`:              "for another",
			`-H 'X-HTTP-Method-Override: POST'`:                   "for another",
			`-d amount=901`:                                       "$9 left",
			`-X DELETE`:                                           "must match one",
		} {
			b.forbidden(words+` https://api.test/refunds`, why)
		}
		for path, why := range map[string]string{"/x/../refunds": "ambiguous", "//refunds": "ambiguous", "/%72efunds": "$9 left", "/REFUNDS": "must match one", "/payouts": "must match one"} {
			b.forbidden(`--path-as-is -d amount=99999 https://api.test`+path, why)
		}
		b.debian(socketClient, "wss://api.test/socket").Fails("403")
		t.arrived("POST /refunds/", "GET /balance")
	}},
	{"a fixed price, and a number of calls", func(t *T) {
		t.online(`{allow: [`+api+`]}`, `actions: [{name: search, host: api.test, methods: [GET], paths: [/search], cost: {usd: 0.05}, max_calls: 2}]`)
		b := t.Start()
		b.curl(`https://api.test/search https://api.test/Search.json`).Prints("GET /search 0\nGET /Search.json 0\n")
		b.forbidden(`-I https://api.test/search`, "its 2 calls").Hits("calls")
	}},
	{"above a sum, a person must approve", func(t *T) {
		t.online(`{allow: [`+api+`]}`, refunds+`budget_usd: 100, approve_above_usd: 20}]`)
		b := t.Start()
		b.curl(`-d amount=2000 https://api.test/refunds`).Prints("POST /refunds 11\n")
		b.forbidden(`-d amount=2001 https://api.test/refunds`, "nobody to ask")

		asked := make(chan string, 10)
		t.Approve = func(_ context.Context, a egress.Approval) error {
			if asked <- a.Cost.String(); a.Cost.String() == "$30" {
				return nil
			}
			return errors.New("no")
		}
		b = t.Start()
		b.curl(`-d amount=3000 https://api.test/refunds`).Prints("POST /refunds 11\n")
		b.recorded("USD:30 Approved:true")
		b.forbidden(`-d amount=7001 https://api.test/refunds`, "$70 left")
		for range 3 {
			b.forbidden(`-d amount=4000 https://api.test/refunds`, "and no")
		}
		b.forbidden(`-d amount=3000 https://api.test/refunds`, "turned down already")
		if got := []string{<-asked, <-asked, <-asked, <-asked}; !slices.Equal(got, []string{"$30", "$40", "$40", "$40"}) || len(asked) > 0 {
			t.Errorf("the person was asked about %q, and %d more", got, len(asked))
		}

		// An approval that comes after the client has gone buys nothing.
		t.Approve = func(ctx context.Context, _ egress.Approval) error {
			asked <- ""
			<-ctx.Done()
			return nil
		}
		b = t.Start()
		impatient := b.begin(shell(`curl -d amount=3000 https://api.test/refunds`))
		<-asked
		impatient.Kill()
		testenv.Eventually(t.T, "the denial", func() bool { return b.hasRecorded("stopped waiting") })
		t.arrived("POST /refunds", "POST /refunds")
	}},
}
