#!/bin/bash
test -e /logs/artifacts/web && curl -sSf http://web:8000/answer >answer
