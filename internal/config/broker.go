package config

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
)

// fillFromBroker takes what the user left unset from the broker's own file.
func (c *Config) fillFromBroker(env map[string]string) error {
	if c.BrokerConfig == "" {
		return nil
	}
	props, err := readBrokerProperties(c.BrokerConfig)
	if err != nil {
		return fmt.Errorf("broker.config: %w", err)
	}
	b := &brokerFile{props: props, providers: newProviders(props, env)}
	if b.get("process.roles") == "controller" {
		return fmt.Errorf("broker.config: %s is a controller's, which holds no topics; name a broker's file", c.BrokerConfig)
	}
	if !c.IsSet("log.dirs") {
		c.LogDirs = split(cmp.Or(b.get("log.dirs"), b.get("log.dir"), "/tmp/kafka-logs"))
		c.given["log.dirs"] = true
	}
	if !c.IsSet("bootstrap.servers") {
		l, err := c.chooseListener(b)
		if err != nil {
			return fmt.Errorf("broker.config: %s: %w", c.BrokerConfig, cmp.Or(b.err, err))
		}
		c.Kafka.BootstrapServers, c.Kafka.SecurityProtocol = []string{l.address()}, l.protocol
		c.given["bootstrap.servers"], c.given["security.protocol"] = true, true
	}
	if b.err != nil {
		return fmt.Errorf("broker.config: %s: %w", c.BrokerConfig, b.err)
	}
	return nil
}

// brokerFile expands only the keys that are asked for: the rest may name secrets that tierd cannot read.
type brokerFile struct {
	props     map[string]string
	providers providers
	err       error
}

func (b *brokerFile) get(key string) string {
	v, err := b.providers.expand(b.props[key])
	if err != nil && b.err == nil {
		b.err = fmt.Errorf("%s: %w", key, err)
	}
	return v
}

type listener struct {
	name, host, port, protocol string
	// advertisedPort is empty where advertised.listeners does not name the listener.
	advertisedPort string
}

func (l listener) address() string { return net.JoinHostPort(l.host, l.port) }

func parseListeners(s string) ([]listener, error) {
	var all []listener
	for _, item := range split(s) {
		name, addr, _ := strings.Cut(item, "://")
		host, port, err := net.SplitHostPort(addr)
		if err != nil {
			return nil, fmt.Errorf("listener %q is not NAME://host:port", item)
		}
		all = append(all, listener{name: strings.ToUpper(name), host: host, port: port})
	}
	return all, nil
}

// listeners gives those that serve clients, each with a host that can be dialled from this machine.
func (b *brokerFile) listeners() ([]listener, error) {
	bound, err := parseListeners(cmp.Or(b.get("listeners"), "PLAINTEXT://:9092"))
	if err != nil {
		return nil, err
	}
	advertised, err := parseListeners(b.get("advertised.listeners"))
	if err != nil {
		return nil, err
	}
	protocolOf := map[string]string{}
	for _, pair := range split(strings.ToUpper(b.get("listener.security.protocol.map"))) {
		name, protocol, _ := strings.Cut(pair, ":")
		protocolOf[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	control := split(strings.ToUpper(b.get("controller.listener.names") + "," + b.get("control.plane.listener.name")))
	bound = slices.DeleteFunc(bound, func(l listener) bool { return slices.Contains(control, l.name) })
	for i := range bound {
		l := &bound[i]
		l.protocol = cmp.Or(protocolOf[l.name], l.name)
		var public listener
		if j := slices.IndexFunc(advertised, func(a listener) bool { return a.name == l.name }); j >= 0 {
			public = advertised[j]
		}
		l.advertisedPort = public.port
		// Certificates and Kerberos principals bear the advertised name.
		if public.port == l.port && public.host != "" && l.protocol != "PLAINTEXT" {
			l.host = public.host
		}
		if l.host == "" || net.ParseIP(l.host).IsUnspecified() {
			l.host = "localhost"
		}
	}
	return bound, nil
}

// chooseListener prefers one that is not advertised at another port (as the
// gateway's is), then one without security, then the brokers' own.
func (c *Config) chooseListener(b *brokerFile) (listener, error) {
	all, err := b.listeners()
	if err != nil {
		return listener{}, err
	}
	wanted := protocols
	if c.IsSet("security.protocol") {
		wanted = []string{c.Kafka.SecurityProtocol}
	}
	_, upstreamPort, _ := net.SplitHostPort(c.Gateway.Upstream)
	all = slices.DeleteFunc(all, func(l listener) bool { return !slices.Contains(wanted, l.protocol) })
	if len(all) == 0 {
		return listener{}, fmt.Errorf("no listener for clients uses %s; set security.protocol to match one, or set bootstrap.servers", strings.Join(wanted, " or "))
	}
	interBroker := strings.ToUpper(cmp.Or(b.get("inter.broker.listener.name"), b.get("security.inter.broker.protocol"), "PLAINTEXT"))
	cost := func(l listener) (n int) {
		for _, drawback := range []bool{
			l.port == upstreamPort,
			l.advertisedPort != "" && l.advertisedPort != l.port,
			l.protocol != "PLAINTEXT",
			l.name != interBroker,
		} {
			n *= 2
			if drawback {
				n++
			}
		}
		return n
	}
	return slices.MinFunc(all, func(x, y listener) int { return cost(x) - cost(y) }), nil
}
