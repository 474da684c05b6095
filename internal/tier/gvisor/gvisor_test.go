package gvisor_test

import (
	"testing"

	"github.com/berm-sandbox/berm/internal/testenv"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/tier/gvisor"
	"github.com/berm-sandbox/berm/internal/tier/tiertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newTier(home string) tier.Tier { return gvisor.New(home) }

func TestUnprivileged(t *testing.T) { testenv.RerunUnprivileged(t, "^(TestTier|TestSentry)") }

func TestTier(t *testing.T) { tiertest.Run(t, newTier) }
