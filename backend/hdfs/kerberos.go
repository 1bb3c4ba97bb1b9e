package hdfs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tierd-io/tierd/backend/internal/contract"
)

// kerberos keeps one login for all sessions, so that its tickets carry them
// through an outage of the KDC.
type kerberos struct {
	principal, keytab, conf string
	logins                  *prometheus.CounterVec

	loggingIn sync.Mutex // held while the KDC is asked
	mu        sync.Mutex
	current   *login
}

// login is a client with tickets, destroyed when its last user is done.
type login struct {
	*client.Client
	users atomic.Int32
}

func (l *login) done() {
	if l != nil && l.users.Add(-1) == 0 {
		l.Destroy()
	}
}

func newKerberos(opt Options, logins *prometheus.CounterVec) (*kerberos, error) {
	k := &kerberos{principal: opt.Principal, keytab: opt.Keytab, logins: logins}
	k.conf = cmp.Or(opt.Krb5Conf, os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	if strings.Contains(k.principal, "/_HOST") {
		host, err := os.Hostname()
		if err != nil {
			return nil, err
		}
		k.principal = strings.Replace(k.principal, "/_HOST", "/"+qualify(strings.ToLower(host), k.keytab), 1)
	}
	_, err := k.newClient()
	return k, err
}

// qualify completes a short host name from the keytab, which spares a DNS query.
func qualify(host, keytabFile string) string {
	if kt, err := keytab.Load(keytabFile); err == nil {
		for _, e := range kt.Entries {
			if parts := e.Principal.Components; len(parts) == 2 && strings.HasPrefix(parts[1]+".", host+".") {
				return parts[1]
			}
		}
	}
	return host
}

var krb5Include = regexp.MustCompile(`(?m)^\s*include(dir)?\s.*$`)

// newClient reads the files, every time, so that a replaced keytab takes effect.
func (k *kerberos) newClient() (*client.Client, error) {
	text, err := os.ReadFile(k.conf)
	if err != nil {
		return nil, fmt.Errorf("hdfs.kerberos.krb5.conf: %w", err)
	}
	conf, err := config.NewFromString(krb5Include.ReplaceAllString(string(text), ""))
	if err != nil && !errors.As(err, new(config.UnsupportedDirective)) {
		return nil, fmt.Errorf("%s: %w", k.conf, err)
	}
	kt, err := keytab.Load(k.keytab)
	if errors.As(err, new(*os.PathError)) {
		return nil, fmt.Errorf("hdfs.kerberos.keytab: %w", err)
	} else if err != nil { // The library's message would quote the keys.
		return nil, fmt.Errorf("hdfs.kerberos.keytab: %s is damaged or not a keytab", k.keytab)
	}
	name, realm, _ := strings.Cut(k.principal, "@")
	realm = cmp.Or(realm, conf.LibDefaults.DefaultRealm)
	if !conf.LibDefaults.DNSLookupKDC {
		if _, _, err := conf.GetKDCs(realm, true); err != nil {
			return nil, fmt.Errorf("%s names no KDC for the realm %q; tierd does not follow include and includedir, so write the realm into this file", k.conf, realm)
		}
	}
	var held []string
	for _, e := range kt.Entries {
		held = append(held, e.Principal.String())
	}
	if !slices.Contains(held, name+"@"+realm) {
		return nil, fmt.Errorf("the keytab %s has no key for %s@%s, only for %q", k.keytab, name, realm, slices.Compact(held))
	}
	return client.NewWithKeytab(name, realm, kt, conf, client.DisablePAFXFAST(true)), nil
}

// get returns a login other than stale, which the caller must mark done. The
// current one is given up only once there is a new one.
func (k *kerberos) get(stale *login) (*login, error) {
	if l := k.share(stale); l != nil {
		return l, nil
	}
	k.loggingIn.Lock()
	defer k.loggingIn.Unlock()
	if l := k.share(stale); l != nil {
		return l, nil
	}
	c, err := k.newClient()
	if err == nil {
		err = c.Login()
	}
	if err != nil {
		k.logins.WithLabelValues("error").Inc()
		return nil, k.explain(err)
	}
	k.logins.WithLabelValues("ok").Inc()
	l := &login{Client: c}
	l.users.Store(2)
	k.replace(l)
	return l, nil
}

func (k *kerberos) explain(err error) error {
	if strings.Contains(err.Error(), "Networking_Error") {
		return fmt.Errorf("log in to Kerberos as %s: no KDC answers: %w", k.principal, contract.Opaque(err))
	}
	// Repeating a wrong key could lock the principal out.
	return contract.Permanent(fmt.Errorf("log in to Kerberos as %s: %w; check that the keytab %s is current, and the clock",
		k.principal, contract.Opaque(err), k.keytab))
}

func (k *kerberos) share(stale *login) *login {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current == nil || k.current == stale {
		return nil
	}
	k.current.users.Add(1)
	return k.current
}

func (k *kerberos) replace(l *login) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.current.done()
	k.current = l
}
