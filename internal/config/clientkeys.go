package config

import (
	"slices"
	"strings"
)

// tolerated reports whether key belongs to a Kafka client and means nothing to
// tierd. Keys are named one by one, so that a mistyped ssl.* key is still caught.
func tolerated(key string) bool {
	return slices.Contains(clientKeys, key) || slices.ContainsFunc(clientPrefixes, func(p string) bool { return strings.HasPrefix(key, p) })
}

var clientPrefixes = []string{
	"config.providers", "sasl.login.", "sasl.oauthbearer.", "schema.registry.", "basic.auth.", "bearer.auth.", "confluent.",
	"key.serializer", "value.serializer", "key.deserializer", "value.deserializer", "metrics.", "partitioner.", "share.",
}

var clientKeys = strings.Fields(`
	acks allow.auto.create.topics auto.commit.interval.ms auto.include.jmx.reporter auto.offset.reset batch.size
	bootstrap.controllers buffer.memory check.crcs client.dns.lookup client.rack compression.gzip.level
	compression.lz4.level compression.zstd.level connections.max.idle.ms default.api.timeout.ms delivery.timeout.ms
	enable.auto.commit enable.idempotence enable.metrics.push exclude.internal.topics fetch.max.bytes fetch.max.wait.ms
	fetch.min.bytes group.id group.instance.id group.protocol group.remote.assignor heartbeat.interval.ms
	interceptor.classes isolation.level linger.ms max.block.ms max.in.flight.requests.per.connection
	max.partition.fetch.bytes max.poll.interval.ms max.poll.records max.request.size metadata.max.age.ms
	metadata.max.idle.ms metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy metric.reporters
	partition.assignment.strategy receive.buffer.bytes reconnect.backoff.max.ms reconnect.backoff.ms request.timeout.ms
	retries retry.backoff.max.ms retry.backoff.ms sasl.client.callback.handler.class sasl.kerberos.kinit.cmd
	sasl.kerberos.min.time.before.relogin sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor
	security.providers send.buffer.bytes session.timeout.ms socket.connection.setup.timeout.max.ms
	socket.connection.setup.timeout.ms ssl.cipher.suites ssl.enabled.protocols ssl.engine.factory.class
	ssl.keymanager.algorithm ssl.protocol ssl.provider ssl.secure.random.implementation ssl.trustmanager.algorithm
	transaction.timeout.ms transaction.two.phase.commit.enable transactional.id
`)
