package tenant

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func opened(t *testing.T, home string) *DB {
	t.Helper()
	db, err := Open(home)
	testenv.Check(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestNoKeyIsInTheStateFolder(t *testing.T) {
	t.Parallel()
	home := t.TempDir() + "/odd ?#% name"
	db := opened(t, home)
	const given = "a key that the operator chose"
	_, err := db.Prepare(policy.Default(), given)
	testenv.Check(t, err)
	_, made, err := db.CreateKey("", Agent, "the label")
	testenv.Check(t, err)
	own, err := db.LocalKey(Operator)
	testenv.Check(t, err)

	files, err := os.ReadDir(home)
	testenv.Check(t, err)
	var all string
	for _, f := range files {
		all += testenv.Read(t, filepath.Join(home, f.Name()))
		if info, _ := f.Info(); info.Mode().Perm() != 0o600 {
			t.Errorf("%s has the mode %s", f.Name(), info.Mode())
		}
	}
	for _, key := range []string{given, made, own} {
		if _, err := opened(t, home).Authenticate(key); err != nil || strings.Contains(all, key[4:]) || !strings.Contains(all, "the label") {
			t.Errorf("the key %q is stored, or gives %v", key, err)
		}
	}
}

func TestAMigrationKeepsEverythingOrChangesNothing(t *testing.T) {
	home := t.TempDir()
	db := opened(t, home)
	_, key, err := db.CreateKey("acme", Agent, "")
	testenv.Check(t, errors.Join(err, db.SetRecordOwner("record", "acme"), db.Close()))
	today := migrations
	t.Cleanup(func() { migrations = today })

	migrations = slices.Concat(today, []string{"DELETE FROM records", "not SQL"})
	_, err = Open(home)
	testenv.Refused(t, err, "syntax")

	migrations = slices.Concat(today, []string{"ALTER TABLE keys ADD COLUMN more TEXT"})
	db = opened(t, home)
	k, err := db.Authenticate(key)
	if may, _ := db.MayRead(k, "record"); err != nil || !may {
		t.Errorf("after a migration the key is %+v, %v", k, err)
	}

	migrations = today
	_, err = Open(home)
	testenv.Refused(t, err, "upgrade berm")
}

func TestManyFirstUsesAgreeOnOneKey(t *testing.T) {
	t.Parallel()
	home, keys := t.TempDir(), make([]string, 8)
	var all sync.WaitGroup
	for i := range keys {
		all.Go(func() {
			db, err := Open(home)
			if err == nil {
				keys[i], err = db.LocalKey(Agent)
				err = errors.Join(err, db.Close())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	if all.Wait(); len(slices.Compact(slices.Clone(keys))) != 1 {
		t.Errorf("the keys are %q", keys)
	}
}

func TestAGivenKeyGoesWithItsVariableAndStaysRevoked(t *testing.T) {
	t.Parallel()
	db := opened(t, t.TempDir())
	for _, given := range []string{"first", "second"} {
		_, err := db.Prepare(policy.Default(), given)
		testenv.Check(t, err)
		_, err = db.Authenticate(given)
		testenv.Check(t, err)
	}
	if _, err := db.Authenticate("first"); !errors.Is(err, ErrBadKey) {
		t.Errorf("the earlier key gives %v", err)
	}
	_, err := db.Revoke("second")
	testenv.Check(t, err)
	_, err = db.Prepare(policy.Default(), "second")
	testenv.Refused(t, err, "revoked")
}

func TestATenantsGraverRiskIsKept(t *testing.T) {
	t.Parallel()
	own, err := policy.Parse("tenant", []byte("risk: {tenants: multi, data: regulated, posture: strict}"))
	testenv.Check(t, err)
	p, err := Tenant{Policy: own}.Ceiling(policy.Default())
	if testenv.Check(t, err); p.Risk != own.Risk {
		t.Errorf("the risk is %+v", p.Risk)
	}
}

func TestADamagedSeedOrDatabaseIsRefusedAndLeft(t *testing.T) {
	t.Parallel()
	for name, damaged := range map[string]string{"server.seed": "too short", "server.db": ""} {
		home := t.TempDir()
		use := func() (string, error) {
			db, err := Open(home)
			if err != nil {
				return "", err
			}
			defer db.Close()
			return db.LocalKey(Agent)
		}
		key, err := use()
		testenv.Check(t, err)
		file := filepath.Join(home, name)
		whole := testenv.Read(t, file)
		testenv.Write(t, file, damaged)
		_, err = use()
		if testenv.Refused(t, err, file); testenv.Read(t, file) != damaged {
			t.Errorf("%s was changed", name)
		}
		testenv.Write(t, file, whole)
		if again, err := use(); again != key {
			t.Errorf("with %s restored, the key is another: %v", name, err)
		}
	}
}
