#!/bin/bash
curl -sSf http://web:8000/answer >answer
