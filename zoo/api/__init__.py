"""What `import zoo` offers: fitting, loading, comparing and tuning from Python."""
