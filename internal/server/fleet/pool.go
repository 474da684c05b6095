package fleet

import (
	"context"

	"github.com/berm-sandbox/berm/internal/host/pool"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// StartPool starts the pool, unless its size is 0, and has it keep the standard templates for a tenant, if one is named.
// It must be called before any sandbox is made.
func (f *Fleet) StartPool(ctx context.Context, name string) error {
	if f.PoolSize == 0 {
		return nil
	}
	f.Pool = sandbox.NewPool(f.Home, pool.Options{Size: f.PoolSize,
		Room: func(size policy.Size) bool {
			_, free, usable := f.room()
			return free > usable/4+size
		},
		Failed: func(err error) { f.Log.Warn("a sandbox for the pool could not be started", "error", err) }})
	if name == "" {
		return nil
	}
	for _, template := range []string{BaseTemplate, "", InterpreterTemplate} {
		o, _, _, err := f.narrow(tenant.Key{Tenant: name}, &Request{Template: template})
		if err == nil {
			err = f.Pool.Keep(ctx, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
