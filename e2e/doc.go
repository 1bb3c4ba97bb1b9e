// Package e2e tests tierd against real Kafka, S3 and HDFS servers, which
// internal/harness fetches and starts on loopback.
//
// The tests need the build tag e2e, and the slow scenarios the tag slow as well:
//
//	go test -tags e2e ./e2e -run TestBroker
package e2e
