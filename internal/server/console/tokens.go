package console

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"
)

// maxPasses is for each key, whose oldest gives way.
const maxPasses = 32

// A tokenStore has tokens that stand for a key for a while. They end with the server.
type tokenStore struct {
	life time.Duration

	mu  sync.Mutex
	all []issuedToken // oldest first
}

type issuedToken struct {
	hash  [sha256.Size]byte // so that the time of a comparison tells nothing
	keyID string
	ends  time.Time
}

func (p *tokenStore) issue(keyID string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	token, now, over := rand.Text(), time.Now(), 1-maxPasses
	for _, old := range p.all {
		if old.keyID == keyID {
			over++
		}
	}
	p.all = slices.DeleteFunc(p.all, func(old issuedToken) bool {
		if old.keyID == keyID && over > 0 {
			over--
			return true
		}
		return now.After(old.ends)
	})
	p.all = append(p.all, issuedToken{sha256.Sum256([]byte(token)), keyID, now.Add(p.life)})
	return token
}

// check returns the id of the key that a token stands for, or "".
func (p *tokenStore) check(token string) string { return p.find(token, false) }

// spend is like check, but the token is good no more.
func (p *tokenStore) spend(token string) string { return p.find(token, true) }

func (p *tokenStore) find(token string, spend bool) string {
	hash := sha256.Sum256([]byte(token))
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.all, func(one issuedToken) bool { return one.hash == hash })
	if i < 0 || time.Now().After(p.all[i].ends) {
		return ""
	}
	keyID := p.all[i].keyID
	if spend {
		p.all = slices.Delete(p.all, i, i+1)
	}
	return keyID
}
