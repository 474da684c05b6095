package main

import (
	"testing"

	"github.com/berm-sandbox/berm/internal/testenv"
)

// TestServed runs the transcripts in testdata/served, which have a loopback and no other network.
func TestServed(t *testing.T) {
	testenv.Need(t, "curl", "openssl")
	if !testenv.Sealed(t) {
		return
	}
	_, policy := serve(t, "", `actions: [{name: pay, host: api.test, methods: [POST], cost: {field: usd, unit_usd: 1}, approve_above_usd: 20}]`)
	runScripts(t, "testdata/served", "PAYMENTS="+policy)
}
