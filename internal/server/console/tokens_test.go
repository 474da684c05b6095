package console

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPassesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := tokenStore{life: ticketLife}
		token := p.issue("key")
		if time.Sleep(ticketLife - time.Second); p.check(token) != "key" {
			t.Error("it ended early")
		}
		if time.Sleep(2 * time.Second); p.check(token) != "" || p.spend(token) != "" {
			t.Error("it outlived its time")
		}
		if p.issue("other"); len(p.all) != 1 {
			t.Errorf("%d are kept", len(p.all))
		}
	})
}
