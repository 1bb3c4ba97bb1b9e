package check

import (
	"cmp"
	"net"
	"slices"
	"strings"
)

// listeners is one broker's listener settings.
type listeners struct {
	node int32
	// host is the name by which tierd was sent to the broker.
	host        string
	interBroker string
	all         []listener
	// protocols maps names to protocols, in order, and can name listeners that this broker lacks.
	protocols []string
}

type listener struct {
	name, protocol string
	bound          string
	// advertised is empty for a listener that is not.
	advertised string
	control    bool
}

// bypassed reports whether clients are sent to the listener itself. A gateway
// can share the port's number only with a listener that is bound to loopback.
func (l listener) bypassed() bool {
	return portOf(l.advertised) == portOf(l.bound) && (!isLoopback(l.bound) || isLoopback(l.advertised)) || l.advertised == ""
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// lookup finds NAME in items such as NAME://host:port or NAME:PROTOCOL, and gives the rest.
func lookup(items []string, name, separator string) string {
	for _, item := range items {
		if key, value, _ := strings.Cut(item, separator); strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

func parseListeners(node int32, host string, settings map[string]string) *listeners {
	b := &listeners{
		node: node, host: host, protocols: items(settings["listener.security.protocol.map"]),
		interBroker: strings.ToUpper(cmp.Or(settings["inter.broker.listener.name"], settings["security.inter.broker.protocol"])),
	}
	control, advertised := items(strings.ToUpper(settings["controller.listener.names"])), items(settings["advertised.listeners"])
	for _, item := range items(settings["listeners"]) {
		name, bound, _ := strings.Cut(item, "://")
		name = strings.ToUpper(name)
		l := listener{name, lookup(b.protocols, name, ":"), bound, lookup(advertised, name, "://"), slices.Contains(control, name)}
		if len(advertised) == 0 && !l.control {
			l.advertised = bound
		}
		b.all = append(b.all, l)
	}
	for _, name := range control {
		// Kafka assumes this only while the map is not set, and the fix sets it.
		if lookup(b.protocols, name, ":") == "" {
			b.protocols = append(b.protocols, name+":PLAINTEXT")
		}
	}
	return b
}

func (b *listeners) find(name string) (listener, bool) {
	i := slices.IndexFunc(b.all, func(l listener) bool { return l.name == name })
	if i < 0 {
		return listener{}, false
	}
	return b.all[i], true
}

// linesWith gives the broker's listener settings with one added or replaced,
// which is bound at upstream and advertised at the port of gateway.
func (b *listeners) linesWith(name, protocol, upstream, gateway string) string {
	var bound, advertised []string
	all := slices.DeleteFunc(slices.Clone(b.all), func(l listener) bool { return l.name == name })
	for _, l := range append(all, listener{name: name, bound: upstream, advertised: net.JoinHostPort(b.host, portOf(gateway))}) {
		bound = append(bound, l.name+"://"+l.bound)
		if l.advertised != "" {
			advertised = append(advertised, l.name+"://"+l.advertised)
		}
	}
	protocols := b.protocols
	if lookup(protocols, name, ":") == "" {
		protocols = append(slices.Clip(protocols), name+":"+protocol)
	}
	return "listeners=" + strings.Join(bound, ",") + "\nadvertised.listeners=" + strings.Join(advertised, ",") +
		"\nlistener.security.protocol.map=" + strings.Join(protocols, ",")
}
