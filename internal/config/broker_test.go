package config

import (
	"fmt"
	"testing"
)

func TestBrokerConfig(t *testing.T) {
	const kraft = `controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,TIERED:PLAINTEXT,internal:SSL,CLIENT:SASL_SSL
listeners=CONTROLLER://:9093,TIERED://127.0.0.1:9095,CLIENT://:9096,internal://0.0.0.0:9092
advertised.listeners=TIERED://b1:9094,INTERNAL://b1:9092,CLIENT://public:9096
inter.broker.listener.name=INTERNAL
ssl.key.password=${file:/unreadable:key}
log.dirs=/a, /b
log.dir=/ignored`
	for _, c := range []struct {
		broker string
		flags  []string
		want   string
	}{
		{"", nil, "[/tmp/kafka-logs] [localhost:9092] PLAINTEXT"},
		{"log.dir=/x,/y \r\nlisteners=PLAINTEXT://[::1]:1\r\n", nil, "[/x /y] [[::1]:1] PLAINTEXT"},
		{"log.dirs=/caf\xe9\nlisteners=SSL://h:2,PLAINTEXT://[::]:1", nil, "[/café] [localhost:1] PLAINTEXT"},
		{kraft, nil, "[/a /b] [b1:9092] SSL"},
		{kraft, []string{"security.protocol=SASL_SSL"}, "[/a /b] [public:9096] SASL_SSL"},
		{kraft, []string{"log.dirs=/mine", "bootstrap.servers=mine:1"}, "[/mine] [mine:1] PLAINTEXT"},
	} {
		got := load(t, Sources{Flags: append(c.flags, "broker.config="+file(t, c.broker))})
		equal(t, c.broker, fmt.Sprintf("%s %s %s", got.LogDirs, got.Kafka.BootstrapServers, got.Kafka.SecurityProtocol), c.want)
		equal(t, "supplied", got.Require("log.dirs", "bootstrap.servers"), nil)
	}
	for broker, words := range map[string]string{
		"process.roles=controller": "a controller's",
		"listeners=9092":           "NAME://host:port",
		"listeners=PLAINTEXT://:1\ncontroller.listener.names=PLAINTEXT": "no listener for clients",
		"log.dirs=${env:MISSING}": "MISSING is not set",
	} {
		refused(t, Sources{Flags: []string{"broker.config=" + file(t, broker)}}, words)
	}
}
