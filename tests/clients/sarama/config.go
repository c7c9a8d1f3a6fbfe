package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// configFromFlags adds the producer's flags and parses the command line.
func configFromFlags() *sarama.Config {
	config := sarama.NewConfig()
	producer, network := &config.Producer, &config.Net
	version := flag.String("version", config.Version.String(), "the Kafka version to assume")
	codec := flag.String("codec", "none", "none, gzip, snappy, lz4 or zstd")
	acks := flag.Int("acks", int(producer.RequiredAcks), "-1, 0 or 1")
	lingerMs := flag.Int("linger-ms", 0, "how long a batch gathers records")
	login := flag.String("login", "", "USER:PASSWORD for SASL PLAIN")
	saslVersion := flag.Int("sasl-version", 1, "of the SASL handshake")
	authority := flag.String("ca", "", "use TLS, and trust this PEM file")
	flag.IntVar(&network.MaxOpenRequests, "in-flight", network.MaxOpenRequests, "requests in flight")
	flag.IntVar(&producer.Flush.Bytes, "batch-bytes", 0, "send before the linger ends, at this size")
	flag.IntVar(&producer.Retry.Max, "retries", producer.Retry.Max, "of each record")
	flag.BoolVar(&producer.Idempotent, "idempotent", false, "implies -acks -1 and -in-flight 1")
	flag.Parse()

	var err error
	config.Version, err = sarama.ParseKafkaVersion(*version)
	check(err)
	check(producer.Compression.UnmarshalText([]byte(*codec)))
	producer.RequiredAcks = sarama.RequiredAcks(*acks)
	producer.Flush.Frequency = time.Duration(*lingerMs) * time.Millisecond
	producer.Return.Successes = true
	if producer.Idempotent {
		producer.RequiredAcks = sarama.WaitForAll
		network.MaxOpenRequests = 1
	}
	network.SASL.User, network.SASL.Password, network.SASL.Enable = strings.Cut(*login, ":")
	network.SASL.Version = int16(*saslVersion)
	if *authority != "" {
		network.TLS.Enable = true
		network.TLS.Config = trusting(*authority)
	}
	return config
}

func trusting(file string) *tls.Config {
	pem, err := os.ReadFile(file)
	check(err)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		log.Fatalf("%s holds no certificate", file)
	}
	return &tls.Config{RootCAs: roots}
}
