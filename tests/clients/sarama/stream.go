package main

import (
	"bufio"
	"fmt"
	"log"
	"os"

	"github.com/IBM/sarama"
)

// stream sends each line of standard input as it comes, and like SDP goes on after a failure.
// For each line it prints "acked N" or "lost N", counting from 0.
func stream(address, topic string, config *sarama.Config) {
	producer, err := sarama.NewAsyncProducer([]string{address}, config)
	check(err)
	go func() {
		lines := bufio.NewScanner(os.Stdin)
		for number := 0; lines.Scan(); number++ {
			point := []byte(lines.Text())
			message := keyed(topic, point, point)
			message.Metadata = number
			producer.Input() <- message
		}
		check(lines.Err())
		producer.AsyncClose()
	}()

	successes, failures, lastCause := producer.Successes(), producer.Errors(), ""
	for successes != nil || failures != nil {
		select {
		case message, open := <-successes:
			if !open {
				successes = nil
				continue
			}
			fmt.Println("acked", message.Metadata)
		case failure, open := <-failures:
			if !open {
				failures = nil
				continue
			}
			fmt.Println("lost", failure.Msg.Metadata)
			if cause := failure.Err.Error(); cause != lastCause {
				log.Print(cause)
				lastCause = cause
			}
		}
	}
}
