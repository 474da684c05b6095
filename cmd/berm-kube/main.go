// Command berm-kube is `berm serve` with Kubernetes' client. berm becomes it for
// --kube-namespace, so that no other command pays for that library.
package main

import (
	"context"
	"os"

	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/cli/serve"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/kube"
)

func main() { os.Exit(local.Main(os.Args[1:], serve.Service(connect))) }

func connect(ctx context.Context, config serve.Cluster) ([]tier.Tier, func(), error) {
	c, err := kube.Connect(ctx, kube.Config(config))
	if err != nil {
		return nil, nil, err
	}
	return c.Tiers(), c.Close, nil
}
