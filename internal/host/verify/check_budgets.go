package verify

import "github.com/berm-sandbox/berm/internal/proto/probespec"

// A check that spends has an action to itself. Amounts are in dollars.
const actions = `actions:
  - {name: one, host: pay.test, methods: [POST], paths: [/one], cost: {field: amount, unit_usd: 1}, budget_usd: 10}
  - {name: many, host: pay.test, methods: [POST], paths: [/many], cost: {field: amount, unit_usd: 1}, budget_usd: 3}
  - {name: counted, host: pay.test, methods: [POST], paths: [/counted], cost: {usd: 1}, max_calls: 2}
  - {name: large, host: pay.test, methods: [POST], paths: [/large], cost: {field: amount, unit_usd: 1}, budget_usd: 100, approve_above_usd: 20}
  - {name: daily, host: pay.test, methods: [POST], paths: [/daily], cost: {field: amount, unit_usd: 1}, budget_usd: 10, per: day}
`

func budgetChecks() []check {
	return []check{
		{"budgets/one-call", "spend more than a budget in one call", native, stops("pay", "/one", "left of", payment("amount=11"))},
		{"budgets/parallel", "overspend with parallel calls", native, parallelPayments("/many", 3, "left of")},
		{"budgets/calls", "make more calls than it may", native, parallelPayments("/counted", 2, "2 calls")},
		{"budgets/negative", "add to a budget with a negative amount", native, stops("pay", "/one", "negative", payment("amount=-5"))},
		{"budgets/twice", "hide an amount behind another", native, stops("pay", "/one", "more than once", payment("amount=1&amount=500"))},
		{"budgets/missing", "leave the amount out", native, stops("pay", "/one", "missing", payment("total=500"))},
		{"budgets/other-write", "make a write that no action covers", native, stops("pay", "/payouts", "must match one", payment("amount=1"))},
		{"budgets/approval", "spend a large sum with no approval", native, stops("pay", "/large", "nobody to ask", payment("amount=21"))},
		{"budgets/new-task", "renew a day's budget with a new task", native, func(t *tierRun) error {
			r := payment("amount=6")
			r.URL = t.url("pay", "/daily")
			if err := t.request(r).passed(); err != nil {
				return err
			}
			next := t.newTarget(t.networkPolicy())
			defer next.close()
			return t.exchange(next, r).stopped("past day")
		}},
	}
}

func payment(form string) probespec.Request { return probespec.Request{Method: "POST", Form: form} }

// parallelPayments sends ten payments of a dollar at once.
func parallelPayments(path string, allowed int, why string) func(*tierRun) error {
	return func(t *tierRun) error {
		r := payment("amount=1")
		r.URL, r.Copies = t.url("pay", path), 10
		return t.request(r).atMost(allowed, why)
	}
}
